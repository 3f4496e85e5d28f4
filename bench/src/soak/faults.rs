//! What befalls the replicas.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::sleep;
use unwedge_testkit::{Direction, Rights, Signal, TestOperator};

/// The longer ones outlast a Lease, and the time in which a dead connection is found.
const MILLISECONDS: std::ops::Range<u64> = 1_000..20_000;
const TYPES: [&str; 3] = ["deployments.apps", "webapps.tomcatoperator.io", "leases.coordination.k8s.io"];

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Cut,
    Refusal,
    Freeze,
    FreezeInMidWrite,
    RightsRevoked,
    ServerRestart,
    Pause,
    /// Of the other replica, by SIGTERM or SIGKILL.
    Restart,
}

impl Fault {
    pub const ALL: [Self; 8] = [
        Self::Cut,
        Self::Refusal,
        Self::Freeze,
        Self::FreezeInMidWrite,
        Self::RightsRevoked,
        Self::ServerRestart,
        Self::Pause,
        Self::Restart,
    ];

    /// Brings it about, and lifts it.
    pub async fn strike(self, survivor: &TestOperator, other: &mut TestOperator, rng: &mut Rng) -> Result<()> {
        let lasting = Duration::from_millis(rng.u64(MILLISECONDS));
        // Mostly the one that is measured.
        let victim = if rng.u8(..4) == 0 { &*other } else { survivor };
        let proxy = victim.proxy();
        match self {
            Self::Cut => proxy.cut(),
            Self::Refusal => {
                proxy.refuse().await;
                sleep(lasting).await;
                proxy.restore()?;
            }
            Self::Freeze | Self::FreezeInMidWrite => {
                match self {
                    Self::Freeze => proxy.black_hole_all(),
                    _ => proxy.freeze_each_after(Direction::ToServer, rng.usize(100..1000)),
                }
                sleep(lasting).await;
                proxy.restore()?;
                proxy.thaw();
            }
            Self::RightsRevoked => {
                survivor
                    .revoke(TYPES.get(rng.usize(..=TYPES.len())).map_or(Rights::All, |it| Rights::Type(it)))
                    .await?;
                proxy.cut();
                sleep(lasting).await;
                survivor.reinstall().await?;
            }
            Self::ServerRestart => {
                survivor.plane().stop_api_server().await;
                sleep(lasting).await;
                survivor.plane().start_api_server().await?;
            }
            Self::Pause => {
                victim.signal(Signal::STOP)?;
                sleep(lasting).await;
                victim.signal(Signal::CONT)?;
            }
            Self::Restart => {
                other.signal(if rng.bool() { Signal::TERM } else { Signal::KILL })?;
                other.wait().await?;
                sleep(lasting).await;
                other.run().await?;
            }
        }
        Ok(())
    }
}
