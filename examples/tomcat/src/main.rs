//! Runs Tomcat servers, and deploys web applications to them.

mod api;
mod tomcat;
mod webapp;
mod workload;

fn main() -> std::process::ExitCode {
    let mut op = unwedge::Operator::new("tomcat-operator");
    op.crd::<api::Tomcat>();
    op.crd::<api::Webapp>();
    op.controller("tomcat", tomcat::Tomcats::new);
    op.controller("webapp", webapp::Webapps::new);
    op.main()
}
