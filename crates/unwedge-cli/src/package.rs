//! Finds an operator's package in a cargo workspace, and builds its program.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::SystemTime,
};

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::{Artifact, DependencyKind, Message, MetadataCommand, Package};
use tokio::process::Command;
use unwedge_testkit::{OperatorBuilder, Samples, TestOperator};

/// Which operator to run, and on what.
#[derive(clap::Args)]
pub struct Selection {
    /// The operator's package [default: the one in this folder, or the workspace's only one]
    #[arg(short, long)]
    package: Option<String>,
    /// Its program, if it has several [default: its default-run]
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// Build with the release profile
    #[arg(long)]
    release: bool,
    /// A file or folder of objects to apply [default: the package's samples/]
    #[arg(long, value_name = "PATH")]
    samples: Option<PathBuf>,
    /// A flag for the operator's `manifests` as well as its `run`, such as --watch-namespaces=a; may be repeated
    #[arg(long = "flag", value_name = "FLAG", allow_hyphen_values = true)]
    flags: Vec<String>,
    /// Flags for the operator's `run` alone
    #[arg(last = true, value_name = "RUN_FLAGS")]
    run_flags: Vec<String>,
}

/// An operator that is ready to install.
pub struct Built {
    pub operator: OperatorBuilder,
    pub samples: Samples,
    pub samples_path: PathBuf,
    pub program: Program,
    pub compiled: Compiled,
}

/// What to ask cargo for.
pub struct Program {
    package: Package,
    name: String,
    release: bool,
}

/// The result of one build, and what on this machine went into it.
pub struct Compiled {
    pub executable: PathBuf,
    pub started: SystemTime,
    pub files: Vec<PathBuf>,
    /// The folders in which a new module may appear.
    pub source_folders: Vec<PathBuf>,
}

impl Selection {
    pub async fn build(self) -> Result<Built> {
        let packages = workspace_packages().await?;
        let package = match &self.package {
            Some(name) => named(&packages, name)?,
            None => obvious(&packages, &env::current_dir()?)?,
        };
        let program = program(package, self.bin.as_deref())?;

        // Before the build, so that a bad sample is found at once.
        let samples_path = self.samples.clone().unwrap_or_else(|| folder(package).join("samples"));
        let has_samples = self.samples.is_some() || samples_path.exists();
        let samples = if has_samples { Samples::load(&samples_path)? } else { Samples::default() };

        let program = Program { package: package.clone(), name: program.into(), release: self.release };
        let compiled = program.compile().await?;
        let operator = TestOperator::builder(&compiled.executable).quiet();
        let operator = self.flags.into_iter().fold(operator, OperatorBuilder::flag);
        Ok(Built {
            operator: self.run_flags.into_iter().fold(operator, OperatorBuilder::run_flag),
            samples,
            samples_path,
            program,
            compiled,
        })
    }
}

fn cargo() -> Command {
    let mut cargo = unwedge_testkit::cargo();
    cargo.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
    cargo
}

async fn workspace_packages() -> Result<Vec<Package>> {
    let output = cargo().args(["metadata", "--no-deps", "--format-version=1"]).output().await;
    let output = output.context("cannot run cargo; install Rust, or put cargo on the PATH")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.trim().trim_start_matches("error: ");
    ensure!(output.status.success(), "run this in an operator's cargo package or workspace: {complaint}");
    Ok(MetadataCommand::parse(String::from_utf8_lossy(&output.stdout))?.packages)
}

fn named<'a>(packages: &'a [Package], name: &str) -> Result<&'a Package> {
    let package = packages.iter().find(|package| package.name == name);
    package.with_context(|| format!("this workspace has no package {name}; its operators are: {}", names(packages)))
}

fn obvious<'a>(packages: &'a [Package], here: &Path) -> Result<&'a Package> {
    let operators: Vec<_> = packages.iter().filter(|package| is_operator(package)).collect();
    let around_here = operators.iter().filter(|package| here.starts_with(folder(package)));
    match (around_here.max_by_key(|package| folder(package)), &operators[..]) {
        (Some(package), _) | (None, [package]) => Ok(package),
        (None, []) => bail!("no package here has a program and depends on unwedge; name one with -p"),
        (None, _) => bail!("this workspace has several operators; choose one with -p: {}", names(packages)),
    }
}

/// A program that needs the test kit outside its tests is a tool, as this one is.
fn is_operator(package: &Package) -> bool {
    let needs = |name| package.dependencies.iter().any(|it| it.name == name && it.kind == DependencyKind::Normal);
    !programs(package).is_empty() && needs("unwedge") && !needs("unwedge-testkit")
}

fn names(packages: &[Package]) -> String {
    let mut names: Vec<_> = packages.iter().filter(|it| is_operator(it)).map(|it| it.name.as_str()).collect();
    names.sort_unstable();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn folder(package: &Package) -> PathBuf {
    package.manifest_path.with_file_name("").into()
}

fn programs(package: &Package) -> Vec<&str> {
    package.targets.iter().filter(|target| target.is_bin()).map(|target| target.name.as_str()).collect()
}

fn program<'a>(package: &'a Package, asked: Option<&'a str>) -> Result<&'a str> {
    let (name, programs) = (package.name.as_str(), programs(package));
    let all = programs.join(", ");
    match (asked.or(package.default_run.as_deref()), &programs[..]) {
        (_, []) => bail!("the package {name} has no program; choose an operator's package with -p"),
        (Some(program), _) if programs.contains(&program) => Ok(program),
        (Some(program), _) => bail!("the package {name} has no program {program}; it has: {all}"),
        (None, [only]) => Ok(only),
        (None, _) if programs.contains(&name) => Ok(name),
        (None, _) => bail!("the package {name} has several programs; choose one with --bin: {all}"),
    }
}

impl Program {
    pub async fn compile(&self) -> Result<Compiled> {
        let (Self { package, name, release }, started, mut cargo) = (self, SystemTime::now(), cargo());
        // With `--workspace`, features are those of the workspace's other builds, whose artifacts are then reused.
        cargo.args(["build", "--workspace", "--bin", name, "--message-format=json-render-diagnostics"]);
        let output = cargo.args(release.then_some("--release")).spawn()?.wait_with_output().await?;
        ensure!(output.status.success(), "{} does not build; see cargo's messages above", package.name);

        let local = Message::parse_stream(&output.stdout[..]).filter_map(|message| match message {
            Ok(Message::CompilerArtifact(built)) if built.package_id.repr.starts_with("path+") => Some(built),
            _ => None,
        });
        let local: Vec<Artifact> = local.filter(|built| !built.target.is_custom_build()).collect();
        let executable = local.iter().filter(|it| it.package_id == package.id).find_map(|it| it.executable.clone());
        let executable = PathBuf::from(executable.with_context(|| format!("cargo built no program {name}"))?);

        let mut files = prerequisites(&fs::read_to_string(executable.with_extension("d")).unwrap_or_default());
        files.extend(local.iter().map(|built| built.manifest_path.clone().into()));
        // Those of the workspace.
        let around =
            package.manifest_path.ancestors().flat_map(|up| ["Cargo.toml", "Cargo.lock"].map(|it| up.join(it)));
        files.extend(around.filter(|file| file.exists()).map(PathBuf::from));
        let source_folders = local.iter().map(|built| built.target.src_path.with_file_name("").into()).collect();
        Ok(Compiled { executable, started, files, source_folders })
    }
}

/// The files in the Makefile rule that cargo writes beside a program. They include those of `include_str!`.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    rule.replace("\\ ", "\0").split_whitespace().skip(1).map(|word| word.replace('\0', " ").into()).collect()
}
