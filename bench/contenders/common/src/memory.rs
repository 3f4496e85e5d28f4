use anyhow::{Context, Result};

/// A process's resident memory, in MiB.
pub struct Memory {
    pub now: f64,
    pub peak: f64,
}

impl Memory {
    pub fn of(pid: u32) -> Result<Self> {
        let path = format!("/proc/{pid}/status");
        let status = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}; this needs Linux"))?;
        let mebibytes = |field| {
            let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
            anyhow::Ok(kibibytes.with_context(|| format!("{path} has no {field}"))?.trim().parse::<f64>()? / 1024.0)
        };
        Ok(Self { now: mebibytes("VmRSS:")?, peak: mebibytes("VmHWM:")? })
    }
}
