//! Settings that make no sense for a cache of copies.

use crate::base::config::{Config, Setting};
use crate::{Builder, Error, Maintenance, Policy, Result};

/// The builder's settings, if a near cache can have them.
pub(super) fn check_builder(builder: &Builder) -> Result<Config> {
    let config = builder.config.clone()?;
    if builder.clock.is_some() {
        return Err(Error::InvalidArgument("a near cache cannot have a clock of its own: the server's time is real"));
    }
    check(&config).map(|()| config)
}

pub(super) fn check_change(name: &str, value: &str) -> Result<()> {
    let mut config = Config::new()?;
    Setting::named(name)?.set(&mut config, value)?;
    check(&config)
}

fn check(config: &Config) -> Result<()> {
    const UNVOUCHED: &str = "no server would vouch for copies restored from a file";
    let refusals = [
        (
            "maxmemory-policy",
            config.policy.is_volatile() || config.policy == Policy::NoEviction,
            "any copy may be evicted, so choose an allkeys- policy",
        ),
        ("maintenance", config.maintenance == Maintenance::Manual, "it has no tick function, and needs threads anyway"),
        ("appendonly", config.appendonly.is_yes(), UNVOUCHED),
        ("dbfilename", !config.dbfilename.is_empty(), UNVOUCHED),
        ("replica", config.replica.is_yes(), "its copies come from the server"),
        ("repl-backlog-size", config.backlog_size != 0, "it feeds no replica"),
    ];
    let Some((name, _, reason)) = refusals.into_iter().find(|&(_, applies, _)| applies) else { return Ok(()) };
    let value = Setting::named(name)?.get(config).to_string();
    Err(Error::InvalidSetting(format!("{name} cannot be {value:?} in a near cache: {reason}")))
}
