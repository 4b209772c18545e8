//! The one HTTP client. It calls just the URL that it is given: it follows no redirect, and takes no proxy from the
//! environment.

use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

/// Each request has a connection of its own, and `limit` for all of it. A status of 400 or more is not an error.
pub fn agent(limit: Duration) -> Agent {
    // It lacks only post-quantum key exchange, and builds in a fraction of the time of the other provider.
    #[allow(deprecated)]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(crypto);
    let config = Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .max_idle_connections(0)
        .http_status_as_error(false)
        .timeout_global(Some(limit))
        .user_agent(concat!("echolock/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.build());
    config.build().new_agent()
}
