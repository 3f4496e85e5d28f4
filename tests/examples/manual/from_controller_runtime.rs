use k8s_openapi::api::core::v1::Secret;
use unwedge::{Context, Outcome, Reader, Result};

struct Sites {
    secrets: Reader<Secret>,
}

impl Sites {
    fn find_key(&self, cx: &Context, name: &str) -> Result<Outcome> {
        let Some(secret) = self.secrets.get(cx, name)? else {
            return Ok(Outcome::waiting("SecretMissing", format!("there is no Secret {name}")));
        };
        Ok(Outcome::Done)
    }
}
