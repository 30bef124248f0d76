package compiled

import "testing"

// CheckBesideClient is Check for a value that is made from another library's client. The package that makes
// it has that client anyway, and is not charged for it. Its importers are.
func CheckBesideClient(t testing.TB, use, client Use) {
	t.Helper()
	all := count(t, use)
	cost := functions{all.Maker - count(t, client).Maker, all.Importer - count(t, Use{}).Importer}
	t.Logf("functions compiled: %+v", cost)
	if cost.Maker > budget.Maker || cost.Importer > budget.Importer {
		t.Errorf("that is over the budget of %+v", budget)
	}
}
