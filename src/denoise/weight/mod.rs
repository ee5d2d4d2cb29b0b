//! Chooses the weight from the data.

use super::builder::Settings;
use crate::{
    Source,
    error::{Result, err},
};

pub(super) fn choose(_settings: &Settings, _host_budget: u64, _source: &mut dyn Source) -> Result<f64> {
    Err(err!(InvalidArgument, "a weight is required; try two thirds of the noise's standard deviation"))
}
