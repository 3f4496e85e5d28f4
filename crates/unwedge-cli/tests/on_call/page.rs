use anyhow::{Context, Result};
use unwedge_testkit::{Endpoint, eventually, until};

use crate::rig::*;

#[tokio::test]
async fn a_browser_gets_a_page_in_which_text_stays_text() -> Result<()> {
    let operator = greeter().await?.start().await?;
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let open = async |path: &str| {
        let response = browser.get(operator.url(Endpoint::Metrics, path)?).header("accept", "text/html").send().await?;
        let policy =
            response.headers().get("content-security-policy").context("it has no policy")?.to_str()?.to_owned();
        anyhow::Ok((response.status().as_u16(), policy, response.text().await?))
    };

    greet(operator.plane(), "lost", r#"</p><script>alert("x")</script>"#).await?;
    let shown = async || Ok(Some(open("/statusz").await?).filter(|(.., page)| page.contains("TemplateMissing")));
    let (code, policy, page) = eventually("the page to show it", shown).await?;
    assert_eq!(code, 200);
    assert!(page.contains("&lt;/p&gt;&lt;script&gt;alert(&quot;x&quot;)") && !page.contains("<script"), "{page}");
    let between = |before: &str| Some(page.split_once(before)?.1.split_once('"')?.0);
    let nonce = between("<style nonce=\"").context("it has no style")?;
    assert!(policy.starts_with(&format!("default-src 'none'; style-src 'nonce-{nonce}';")), "{policy}");

    let link = between("<a href=\"").context("it has no link")?.replace("&amp;", "&");
    let (_, _, one) = open(&format!("/statusz{link}")).await?;
    assert!(one.contains(&format!("{GREETINGS} default/lost")) && one.contains("it is stuck"), "{one}");
    let (_, _, echo) = open("/statusz?resource=%3Cimg%3E&name=%3Cimg%3E").await?;
    assert!(echo.contains("No controller") && !echo.contains("<img"), "{echo}");

    operator.proxy().refuse().await;
    until("the outage to show", async || Ok(operator.get(Endpoint::Metrics, "/statusz").await?.code == 503)).await?;
    for path in ["/statusz".into(), format!("/statusz{link}")] {
        let (code, _, page) = open(&path).await?;
        assert!(code == 503 && page.contains("is broken") && page.contains("Unreachable"), "{code} {page}");
    }
    Ok(())
}
