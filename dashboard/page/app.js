// Polls for the JSON report, and draws it. The page joins this to the other scripts, as one module.

let report;
let paused = false;

function draw() {
  if (!report) return;
  document.title = report.Name ? `${report.Name} · defter` : "defter";
  $("#name").textContent = report.Name;
  drawTotals(report);
  drawTier(report);
  drawLoads(report);
  drawGroups(report);
  drawCharts(report);
}

// setState says in the header whether the page is live. Anything else also gets a notice, which stays in
// sight wherever the page is scrolled. Unchanged text is left alone, or a screen reader would repeat it.
function setState(state, status, notice = "") {
  for (const [node, text] of [[$("#status"), status], [$("#notice"), notice]]) {
    node.className = text && state;
    if (node.textContent !== text) node.textContent = text;
  }
}

// The data is at the page's own address, whatever that is. fetch refuses one with a password in it.
const source = Object.assign(new URL(location.href), { username: "", password: "", hash: "" });
source.searchParams.set("format", "json");
$("#json").href = source;

async function fetchReport() {
  const response = await fetch(source, { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

const shownSince = () => (report ? ` These figures are from ${clock(report.Time)}.` : "");

async function refresh() {
  try {
    const fresh = await fetchReport();
    if (paused) return;
    report = fresh;
    draw();
    if (report.Tier?.Degraded) setState("degraded", "Live", "The shared tier is degraded. This instance may serve old values.");
    else setState("live", "Live");
  } catch (error) {
    const cause = error.name === "TimeoutError" ? "no answer in 5 s" : error.message;
    if (!paused) setState("lost", "Not live", `No data from the service: ${cause}.${shownSince()}`);
  }
}

async function poll() {
  if (!paused && !document.hidden) await refresh();
  setTimeout(poll, Math.min(Math.max((report?.Interval ?? 0) / 1e6, 1000), 5000));
}

$("#pause").onclick = ({ target }) => {
  paused = !paused;
  target.textContent = paused ? "Resume" : "Pause";
  if (paused) setState("paused", "Paused", `Paused.${shownSince()}`);
  else refresh();
};
// A hidden page does not poll, so it must not look live when it is shown again.
document.onvisibilitychange = () => {
  if (paused) return;
  if (document.hidden) setState("paused", "Waiting", `Waiting for new data.${shownSince()}`);
  else refresh();
};
addEventListener("resize", draw);
poll();
