//! The shapes of request that the framework sends.

use bytes::Bytes;
use http::{Method, Request, header};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Client, Deadline, Fault};

impl Client {
    pub async fn get<T: DeserializeOwned>(&self, uri: &str) -> Result<T, Fault> {
        decode(&self.call(Request::get(uri), String::new()).await?)
    }

    /// A POST or a DELETE with a JSON body, or a merge PATCH.
    pub async fn write(&self, method: Method, uri: &str, body: &Value) -> Result<Bytes, Fault> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(uri).header(header::CONTENT_TYPE, content_type);
        self.call(request, body.to_string()).await
    }

    /// A forced server-side apply.
    pub async fn apply(&self, path: &str, field_manager: &str, object: &Value) -> Result<Bytes, Fault> {
        let request = Request::patch(format!("{path}?fieldManager={field_manager}&force=true"));
        self.call(request.header(header::CONTENT_TYPE, "application/apply-patch+yaml"), as_yaml(object)).await
    }

    /// Asks one of the server's `...Review` questions, and returns the `status` of its answer.
    pub async fn review(&self, group: &str, kind: &str, spec: Value) -> Result<Value, Fault> {
        let body = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "spec": spec});
        let uri = format!("/apis/{group}/v1/{}s", kind.to_lowercase());
        let mut answer: Value = decode(&self.write(Method::POST, &uri, &body).await?)?;
        Ok(answer.get_mut("status").map(Value::take).unwrap_or_default())
    }

    async fn call(&self, request: http::request::Builder, body: String) -> Result<Bytes, Fault> {
        let request = request.body(body.into_bytes().into()).map_err(|error| Fault::malformed(&error))?;
        self.send(request, Deadline::Call).await?.into_body().bytes().await
    }
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, Fault> {
    serde_json::from_slice(json).map_err(|error| Fault::malformed(&error))
}

/// The server reads an apply as YAML, which refuses or folds some characters that JSON leaves bare in strings.
pub fn as_yaml(object: &Value) -> String {
    let json = object.to_string();
    let is_unsafe =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if !json.contains(is_unsafe) {
        return json;
    }
    json.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_characters_are_escaped_and_mean_the_same() {
        let object = json!({"name": "a\u{7f}\u{85}\u{2028}\u{1f600}"});
        assert_eq!(as_yaml(&object), "{\"name\":\"a\\u007f\\u0085\\u2028\u{1f600}\"}");
        assert_eq!(serde_json::from_str::<Value>(&as_yaml(&object)).unwrap(), object);
    }
}
