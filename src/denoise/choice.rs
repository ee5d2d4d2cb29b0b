//! The model and its numbers, as the user gave them or as they were chosen from the data.

use super::shot_noise::Camera;
use crate::error::{Result, ensure};

/// Each list has one entry for all channels, or one for each.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Choice {
    /// The model is TGV if there is one, and otherwise TV.
    pub tgv_ratio: Option<f64>,
    /// It is empty for Gaussian noise.
    pub cameras: Vec<Camera>,
    pub weights: Vec<f64>,
}

fn of_channel<T: Copy>(list: &[T], channel: usize) -> Option<T> {
    list.get(if list.len() == 1 { 0 } else { channel }).copied()
}

impl Choice {
    /// Total variation under Gaussian noise.
    pub fn plain(weight: f64) -> Self {
        Self { tgv_ratio: None, cameras: Vec::new(), weights: vec![weight] }
    }

    pub fn weight(&self, channel: usize) -> f64 {
        of_channel(&self.weights, channel).unwrap_or(0.0)
    }

    pub fn camera(&self, channel: usize) -> Option<Camera> {
        of_channel(&self.cameras, channel)
    }

    /// It is zero only if every channel is copied.
    pub fn largest_weight(&self) -> f64 {
        self.weights.iter().copied().fold(0.0, f64::max)
    }

    pub fn differs_by_channel(&self) -> bool {
        self.weights.len() > 1 || self.cameras.len() > 1
    }

    /// Fails unless the lists suit this many channels.
    pub fn check(&self, channels: usize) -> Result<()> {
        let has = if channels == 1 { "one channel".into() } else { format!("{channels} channels") };
        let (weights, cameras) = (self.weights.len(), self.cameras.len());
        ensure!(
            weights == 1 || weights == channels,
            InvalidArgument,
            [weight, axes],
            "there are {weights} weights, and the input has {has}; give one weight, or one for each channel"
        );
        ensure!(
            cameras <= 1 || cameras == channels,
            InvalidArgument,
            [camera, axes],
            "there are {cameras} cameras, and the input has {has}; give three numbers, or three for each channel"
        );
        Ok(())
    }
}
