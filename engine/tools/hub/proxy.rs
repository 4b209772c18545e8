//! The proxy that the environment names for an address, by the variables that curl reads.

use ureq::http::Uri;
use ureq::{Proxy, ProxyProtocol};

/// Gives a variable's value, unless it is unset or empty.
pub type Environment<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// The proxy for `url`, with the name of its variable. An error never holds the value, which may have a password.
pub fn for_url(url: &str, environment: Environment) -> Result<Option<(String, Proxy)>, String> {
    let in_either_case = |lower: &str| {
        [lower.into(), lower.to_ascii_uppercase()].into_iter().find_map(|name| Some((environment(&name)?, name)))
    };
    let Ok(url) = url.parse::<Uri>() else { return Ok(None) };
    let own = format!("{}_proxy", url.scheme_str().unwrap_or_default());
    let Some((address, name)) = in_either_case(&own).or_else(|| in_either_case("all_proxy")) else { return Ok(None) };
    if in_either_case("no_proxy").is_some_and(|(list, _)| lists(&list, url.host().unwrap_or_default())) {
        return Ok(None);
    }
    match Proxy::new(&address) {
        Ok(proxy) if matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) => Ok(Some((name, proxy))),
        _ => Err(format!("{name} is not an http:// or https:// proxy, and echolock can use no other kind")),
    }
}

/// An entry stands for a host and all those under it.
fn lists(list: &str, host: &str) -> bool {
    let host = format!(".{}", host.trim_matches(['[', ']']).to_ascii_lowercase());
    let covers = |entry: &str| host.ends_with(&format!(".{}", entry.trim_start_matches(['*', '.'])));
    list.to_ascii_lowercase().split([',', ' ']).any(|entry| entry == "*" || !entry.is_empty() && covers(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The variable and the host of the proxy for `https://cdn.hub.test`.
    fn chosen(variables: &[(&str, &str)]) -> Result<String, String> {
        let environment = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        let proxy = for_url("https://cdn.hub.test/f", &environment)?;
        Ok(proxy.map(|(name, proxy)| format!("{name} {}", proxy.host())).unwrap_or_default())
    }

    #[test]
    fn the_scheme_s_own_variable_comes_first_and_no_proxy_exempts_a_domain() {
        let (own, socks) = (("HTTPS_PROXY", "a.test:3128"), ("all_proxy", "socks5://me:secret@b.test"));
        assert_eq!(chosen(&[socks, own]).unwrap(), "HTTPS_PROXY a.test");
        assert_eq!(chosen(&[("http_proxy", "a.test")]).unwrap(), "");
        for (list, is_direct) in [("*", true), ("x, hub.test", true), (".HUB.test", true), ("ub.test,", false)] {
            assert_eq!(chosen(&[own, ("NO_PROXY", list)]).unwrap().is_empty(), is_direct, "{list}");
        }
        let error = chosen(&[socks]).unwrap_err();
        assert!(error.starts_with("all_proxy is not") && !error.contains("secret"), "{error}");
    }
}
