//! Runs Tomcat servers, and deploys web applications to them.

mod api;
mod settings;
mod tomcat;
mod webapp;
mod workload;

fn main() -> std::process::ExitCode {
    let mut op = unwedge::Operator::new("tomcat-operator");
    op.crd::<api::Tomcat>();
    op.crd::<api::Webapp>();
    let settings = op.settings::<settings::Settings>();
    op.controller("tomcat", |c| tomcat::Tomcats::new(c, settings));
    op.controller("webapp", webapp::Webapps::new);
    op.main()
}
