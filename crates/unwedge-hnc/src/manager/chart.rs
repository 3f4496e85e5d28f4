//! The values of HNC's Helm chart, and the flags that they stand for.

use unwedge::Chart;

use super::flags::{Flags, STOCK_EXCLUDED, STOCK_LABEL};

pub fn hncs(flags: &Flags) -> Chart {
    // The list takes the place of the stock exclusions, so that values can drop one.
    let mut chart = Chart::new("hnc").flag("--stock-policy=false");
    let mut excluded: &[_] = &[];
    if flags.stock_policy {
        (chart, excluded) = (chart.flag(STOCK_LABEL), &STOCK_EXCLUDED);
    }
    let listing = "Serve `kubectl hns get`. While no pod answers, no namespace in the cluster can be deleted";
    chart
        .list("hncExcludeNamespaces", "--excluded-namespace", excluded, "Namespaces to leave alone, beside its own")
        .switch("hrq.enabled", "--enable-hrq", "Enforce hierarchical quotas")
        .switch("subtreeListing.enabled", "--enable-subtree-listing", listing)
        .switch("ha.enabled", "--ha", "Serve the webhooks from a Deployment of their own")
        .deployment(&flags.deployment(), "manager")
        .deployment(&format!("{}-ha", flags.deployment()), "ha.manager")
}
