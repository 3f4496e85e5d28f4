//! The programs that can be downloaded, each pinned by its hash.

use anyhow::{Context, Result};

/// A package of the conda-forge channel, and the programs that are taken from it.
pub(super) struct Package {
    pub file: &'static str,
    pub sha256: &'static str,
    pub programs: &'static [&'static str],
}

/// Packages that share a folder of the cache.
pub(super) struct Release {
    version: &'static str,
    pub folder: &'static str,
    pub packages: &'static [Package],
}

/// The releases among which an environment variable chooses. The first is the default.
pub(super) struct Choice {
    pub variable: &'static str,
    releases: [Release; 2],
}

pub(super) const PLATFORM: &str = "linux-64";
const SERVERS: &[&str] = &["kube-apiserver", "kube-controller-manager"];

pub(super) const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &["etcd"],
};

pub(super) const KUBERNETES: Choice = Choice {
    variable: "UNWEDGE_KUBERNETES",
    releases: [
        Release {
            version: "1.34.3",
            folder: "kubernetes-1.34.3-etcd-3.4.16",
            packages: &[
                Package {
                    file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
                    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
                    programs: SERVERS,
                },
                Package {
                    file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
                    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
                    programs: &["kubectl"],
                },
                ETCD,
            ],
        },
        Release {
            version: "1.30.3",
            folder: "kubernetes-1.30.3-etcd-3.4.16",
            packages: &[
                Package {
                    file: "kubernetes-server-1.30.3-haa56f51_0.conda",
                    sha256: "f56586392571c56af013cdf364167ae8dc7d7ab93acc06bab90d5133f62a60f6",
                    programs: SERVERS,
                },
                Package {
                    file: "kubernetes-client-1.30.3-haa56f51_0.conda",
                    sha256: "88b0ac855600f255ae60a4c58a11ceee2258e520e3f9d2a90dead86ffe89f1a5",
                    programs: &["kubectl"],
                },
                ETCD,
            ],
        },
    ],
};

pub(super) const HELM: Choice = Choice {
    variable: "UNWEDGE_HELM",
    releases: [
        Release {
            version: "4.2.0",
            folder: "helm-4.2.0",
            packages: &[Package {
                file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
                sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
                programs: &["helm"],
            }],
        },
        Release {
            version: "3.19.0",
            folder: "helm-3.19.0",
            packages: &[Package {
                file: "kubernetes-helm-3.19.0-h519d9b9_0.conda",
                sha256: "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
                programs: &["helm"],
            }],
        },
    ],
};

impl Choice {
    /// `wanted` is the variable's value: a version, or its first numbers.
    pub fn release(&self, wanted: &str) -> Result<&Release> {
        let numbers = wanted.trim().trim_start_matches(['v', 'V']);
        let fits = |release: &&Release| {
            numbers.is_empty() || format!("{}.", release.version).starts_with(&format!("{numbers}."))
        };
        self.releases.iter().find(fits).with_context(|| {
            let known = self.releases.each_ref().map(|release| release.version).join(" or ");
            format!("{} is {wanted:?}, which is not pinned; choose {known}", self.variable)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_chosen_by_its_first_numbers() {
        for (wanted, version) in [("", "1.34.3"), ("1.30", "1.30.3"), (" v1.30.3\n", "1.30.3"), ("1.34", "1.34.3")] {
            assert_eq!(KUBERNETES.release(wanted).unwrap().version, version);
        }
        let refusal = KUBERNETES.release("1.2").err().unwrap().to_string();
        assert!(refusal.ends_with("choose 1.34.3 or 1.30.3"), "{refusal}");
    }
}
