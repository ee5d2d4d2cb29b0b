//! How many levels a pyramid has, and the shape of each.

use std::{f64::consts::SQRT_2, fmt, str::FromStr};

use crate::{
    error::{Error, Result, ensure, err},
    formats::Header,
    volume::{Axes, show_shape},
};

/// An automatic pyramid ends with a level that is at most this long, which a viewer can load at once.
const COARSEST_SIDE: usize = 256;

/// The levels that are asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Levels {
    Count(usize),
    Auto,
}

impl FromStr for Levels {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().parse() {
            Ok(count @ 1..) => Ok(Self::Count(count)),
            _ if text.trim().eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ => {
                Err(err!(InvalidArgument, setting = levels, "`{text}` is no count of levels; give 1 or more, or auto"))
            }
        }
    }
}

impl fmt::Display for Levels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Auto => f.write_str("auto"),
        }
    }
}

impl Levels {
    pub fn count_for(self, header: &Header) -> Result<usize> {
        let (all, spatial) = (all_levels(header)?, Vec::from_iter(axes_of(header)?.spatial()));
        let is_large =
            |level: &&Level| level.header.shape.iter().zip(&spatial).any(|(&n, &is)| is && n > COARSEST_SIDE);
        let Self::Count(count) = self else { return Ok(all.iter().take_while(is_large).count() + 1) };
        ensure!(
            count <= all.len(),
            InvalidArgument,
            [levels],
            "a volume of {} is down to one voxel at {} levels, so it cannot have {count}",
            show_shape(&header.shape),
            all.len()
        );
        Ok(count)
    }
}

pub(super) struct Level {
    /// With the level's own shape, spacing and origin.
    pub header: Header,
    /// For each axis, how many voxels of the finest level one of its own spans.
    pub factors: Vec<usize>,
}

pub(super) fn axes_of(header: &Header) -> Result<Axes> {
    Axes::resolve(header.axes.as_ref(), &header.shape)
}

/// As many levels as the header asks for, or as it can have.
pub(super) fn levels(header: &Header) -> Result<Vec<Level>> {
    let mut levels = all_levels(header)?;
    levels.truncate(header.extras.levels.unwrap_or(1).max(1));
    Ok(levels)
}

/// Down to one voxel. Each halves the axes along which the voxels are shortest, so that they come closer to cubes.
fn all_levels(header: &Header) -> Result<Vec<Level>> {
    let spatial =
        axes_of(header)?.spatial().enumerate().filter_map(|(axis, is)| is.then_some(axis)).collect::<Vec<_>>();
    let mut levels = vec![Level { header: header.clone(), factors: vec![1; header.shape.len()] }];
    loop {
        let Level { header: last, factors } = &levels[levels.len() - 1];
        let (mut next, mut factors) = (last.clone(), factors.clone());
        let size = |index: usize| header.spacing.as_ref().map_or(1.0, |spacing| spacing[index]);
        let long = spatial.iter().enumerate().filter(|&(_, &axis)| last.shape[axis] > 1);
        let long = Vec::from_iter(long.map(|(index, &axis)| (index, axis, size(index) * factors[axis] as f64)));
        let Some(finest) = long.iter().map(|&(.., size)| size).reduce(f64::min) else { return Ok(levels) };
        for (index, axis, size) in long.into_iter().filter(|&(.., size)| size <= SQRT_2 * finest) {
            (next.shape[axis], factors[axis]) = (next.shape[axis].div_ceil(2), 2 * factors[axis]);
            next.spacing.iter_mut().for_each(|spacing| spacing[index] = 2.0 * size);
            if let Some(placement) = &mut next.placement {
                let along = placement.directions[index];
                placement.origin.iter_mut().zip(along).for_each(|(origin, along)| *origin += size / 2.0 * along);
            }
        }
        levels.push(Level { header: next, factors });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn thick_slices_are_halved_once_the_other_axes_have_caught_up() {
        let header = Header::new(&[2, 9, 600, 300], DType::U8).with_axes("CZYX").unwrap();
        let header = header.with_spacing(&[4.0, 1.0, 1.0], None).unwrap();
        let shapes = Vec::from_iter(all_levels(&header).unwrap().into_iter().map(|level| level.header.shape));
        assert_eq!(shapes[..4], [[2, 9, 600, 300], [2, 9, 300, 150], [2, 9, 150, 75], [2, 5, 75, 38]]);
        assert_eq!(shapes[10..], [[2, 1, 1, 1]]);
        assert_eq!(Levels::Auto.count_for(&header).unwrap(), 3);
        assert!(Levels::Count(12).count_for(&header).unwrap_err().to_string().contains("11 levels"));
    }
}
