// Polls for the JSON report, and draws it. The page joins this to the other scripts, as one module.

let report;
let paused = false;

function draw() {
  if (!report) return;
  document.title = report.Name ? `${report.Name} · defter` : "defter";
  $("#name").textContent = report.Name;
  $("main").hidden = false;
  drawFigures(report);
  drawLoads(report);
  drawGroups(report);
  drawCharts(report);
}

// setState says in the header how things stand. Each [headline, detail] is a line of the notice, which stays in sight
// wherever the page is scrolled. A screen reader speaks the status whenever it is written, so that has no figures.
function setState(state, status, lines = []) {
  if ($("#status").textContent !== status) $("#status").textContent = status;
  $("#status").className = $("#notice").className = state;
  $("#notice").replaceChildren(...lines.map(([headline, detail]) => html("p", "", html("b", "", headline), ` ${detail}`)));
}

// The data is at the page's own address, whatever that is. fetch refuses one with a password in it.
const source = Object.assign(new URL(location.href), { username: "", password: "", hash: "" });
source.searchParams.set("format", "json");
$("#json").href = source;

// fetchReport throws errors whose messages are fit to show.
async function fetchReport() {
  const unanswered = (error) => {
    throw new Error(error.name === "TimeoutError" ? "It gave no answer in 5 s." : "The connection failed.");
  };
  const response = await fetch(source, { signal: AbortSignal.timeout(5000) }).catch(unanswered);
  if (!response.ok) throw new Error(`It answered with status ${response.status}.`);
  const body = await response.json().catch((error) => (error.name === "SyntaxError" ? null : unanswered(error)));
  if (!body?.Recent) throw new Error("Something else answered, such as a proxy or a login page. Try reloading.");
  return body;
}

const shownSince = () => (report ? `These figures are from ${clock(report.Time)}.` : "");

async function refresh() {
  try {
    const fresh = await fetchReport();
    if (paused) return;
    report = fresh;
    draw();
    const lines = troubles(report);
    if (lines.length > 0) setState("trouble", lines[0][0].replace(/\.$/, ""), lines);
    else setState("live", "Live");
  } catch (error) {
    if (!paused) setState("lost", "Not live", [["No data from the service.", `${error.message} ${shownSince()}`]]);
  }
}

async function poll() {
  if (!paused && !document.hidden) await refresh();
  setTimeout(poll, Math.min(Math.max((report?.Interval ?? 0) / 1e6, 1000), 5000));
}

$("#pause").onclick = ({ target }) => {
  paused = !paused;
  target.textContent = paused ? "Resume" : "Pause";
  if (paused) setState("paused", "Paused", [["Paused.", shownSince()]]);
  else refresh();
};
// A hidden page does not poll, so it must not look live when it is shown again.
document.onvisibilitychange = () => {
  if (paused) return;
  if (document.hidden) setState("paused", "Waiting", [["Waiting for new data.", shownSince()]]);
  else refresh();
};
addEventListener("resize", draw);
poll();
