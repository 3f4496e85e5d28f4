mod api;
mod reconciler;

use std::process::ExitCode;

use unwedge::Operator;

fn main() -> ExitCode {
    let mut op = Operator::new("parcels");
    op.crd::<api::Parcel>();
    op.controller("parcel", reconciler::Labeller::new);
    op.main()
}
