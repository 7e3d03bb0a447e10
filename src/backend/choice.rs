//! Which backend serves a chip.

use std::sync::Arc;

use super::Backend;
use super::range::RangeBackend;
use super::sampled::SampledBackend;
use crate::catalog::Catalog;
use crate::config::{BackendChoice, Config};
use crate::cupti::Cupti;
use crate::cupti::chip::{Chip, Method};
use crate::error::{Code, Result};

/// The one that `CUPTIE_BACKEND` names, or else the newest API that CUPTI has for the chip.
pub fn for_chip(chip: &str) -> Result<Arc<dyn Backend>> {
    let cupti = Cupti::get()?;
    let automatic = if obstacle(cupti, chip, Method::Ranges).is_none() {
        Method::Ranges
    } else {
        Method::Sessions
    };
    let method = match Config::get()?.backend {
        BackendChoice::Auto => automatic,
        BackendChoice::Range => Method::Ranges,
        BackendChoice::Profiler => Method::Sessions,
        BackendChoice::Sampled => Method::Samples,
    };
    if let Some(obstacle) = obstacle(cupti, chip, method) {
        let remedy =
            if method == automatic { "" } else { ". Unset CUPTIE_BACKEND to use what there is" };
        return Err(Code::Unsupported.because(obstacle + remedy));
    }
    let known = method.known_chips()?;
    if !known.iter().any(|name| name == chip) {
        let known = known.join(" ");
        return Err(
            Code::Invalid.because(format!("CUPTI knows no chip {chip:?}; it knows {known}"))
        );
    }
    log::debug!("chip {chip}: counting with {}", api_name(method));
    let catalog = Catalog::load(Chip { name: chip.to_owned(), method })?;
    Ok(match method {
        Method::Samples => Arc::new(SampledBackend(catalog)),
        Method::Ranges | Method::Sessions => Arc::new(RangeBackend(catalog)),
    })
}

fn api_name(method: Method) -> &'static str {
    match method {
        Method::Ranges => "the Range Profiler",
        Method::Samples => "PM sampling",
        Method::Sessions => "the Profiler API",
    }
}

fn obstacle(cupti: &Cupti, chip: &str, method: Method) -> Option<String> {
    let (api, path) = (api_name(method), cupti.path.display());
    let is_volta = chip.starts_with("GV");
    match method {
        Method::Sessions if cupti.offers(method) => None,
        Method::Sessions => {
            Some(format!("the CUPTI at {path} lacks {api}, which releases 11.8 to 13.0 have"))
        }
        _ if is_volta => Some(format!("{api} needs compute capability 7.5, and {chip} has less")),
        _ if cupti.offers(method) => None,
        _ => Some(format!("the CUPTI at {path} is too old for {api}, which needs release 12.6.80")),
    }
}
