//! The same volume with its axes in another order, for a format that demands one.

use super::{channel::Channel, header::Header};
use crate::{
    DType,
    volume::{Axes, permute},
};

/// Channels come before space in most formats, and last in those that take them for colour.
const USUAL_ORDERS: [&str; 2] = ["TCZYXS", "TZYXCS"];

/// The orders that are worth a try. Each gives, for every new axis, the old one that it is.
pub(super) fn usual_orders(axes: &Axes) -> impl Iterator<Item = Vec<usize>> {
    let order = |letters: &str| letters.chars().filter_map(|letter| axes.as_str().find(letter)).collect();
    USUAL_ORDERS.into_iter().map(order).filter(|order: &Vec<usize>| !order.is_sorted())
}

/// Every voxel stays where it is in space.
pub(super) fn reordered(header: &Header, order: &[usize]) -> Header {
    let mut new = Header { shape: permute(&header.shape, order), ..header.clone() };
    let Ok(axes) = Axes::resolve(header.axes.as_ref(), &header.shape) else { return new };
    new.axes = String::from_iter(permute(&Vec::from_iter(axes.as_str().chars()), order)).parse().ok();
    // Three channels that come last are shown as colours, and elsewhere they must say so.
    let was_rgb =
        axes.as_str().ends_with('C') && header.channel_count() == 3 && new.channel_axis() != header.channel_axis();
    if was_rgb && header.extras.channels.is_empty() {
        let range = (header.dtype == DType::U8).then_some([0.0, 255.0]);
        let primaries = [[255, 0, 0], [0, 255, 0], [0, 0, 255]];
        new.extras.channels = primaries.map(|colour| Channel { name: None, colour: Some(colour), range }).into();
    }
    let spatial = Vec::from_iter(axes.spatial());
    let among_spatial = |&axis: &usize| spatial[axis].then(|| spatial[..axis].iter().filter(|&&is| is).count());
    let in_space = Vec::from_iter(order.iter().filter_map(among_spatial));
    new.spacing.iter_mut().for_each(|spacing| *spacing = permute(spacing, &in_space));
    new.placement.iter_mut().for_each(|placement| placement.directions = permute(&placement.directions, &in_space));
    new
}
