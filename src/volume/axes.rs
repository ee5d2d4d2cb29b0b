//! What each axis of a volume means.

use std::{fmt, str::FromStr};

use super::{channels::Channels, show_shape};
use crate::error::{Error, Result, ensure, err};

/// One letter of `TZCYX` for each axis, slowest first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Axes(String);

impl Axes {
    /// `given` if it suits the shape, or else what unlabelled axes are taken to be.
    pub fn resolve(given: Option<&Self>, shape: &[usize]) -> Result<Self> {
        let (rank, shown) = (shape.len(), show_shape(shape));
        if let Some(axes) = given {
            ensure!(
                axes.0.len() == rank,
                InvalidArgument,
                [axes],
                "the axes {axes} do not suit the shape {shown}; give {rank} letters"
            );
            return Ok(axes.clone());
        }
        ensure!(rank <= 5, InvalidArgument, "the shape {shown} has {rank} axes, and at most 5 (TZCYX) are supported");
        // Beyond three, only axes of length 1 can be named without a guess.
        let mut spare = "TC".chars().take(rank.saturating_sub(3));
        let fixed: Vec<_> = shape.iter().map(|&side| if side == 1 { spare.next() } else { None }).collect();
        let unnamed = fixed.iter().filter(|letter| letter.is_none()).count();
        ensure!(
            unnamed <= 3,
            InvalidArgument,
            [axes],
            "the shape {shown} has {rank} axes; say which are time points and channels, such as {}",
            if rank == 4 { "TZYX, CZYX or ZYXC" } else { "TZCYX" }
        );
        let mut names = "ZYX"[3 - unnamed..].chars();
        Ok(Self(fixed.into_iter().filter_map(|letter| letter.or_else(|| names.next())).collect()))
    }

    #[cfg(feature = "files")]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether `other` has one of these letters, but in another place.
    #[cfg(feature = "files")]
    pub fn has_a_letter_elsewhere_than(&self, other: &Self) -> bool {
        self.0.char_indices().any(|(place, letter)| other.0.find(letter).is_some_and(|there| there != place))
    }

    pub fn check_spacing(&self, spacing: &[f64]) -> Result<()> {
        let (given, spatial) = (spacing.len(), self.spatial().filter(|&spatial| spatial).count());
        ensure!(
            given == spatial,
            InvalidArgument,
            [spacing],
            "the spacing has {given} values, but {self} has {spatial} spatial axes"
        );
        Ok(())
    }

    pub fn channels(&self, shape: &[usize]) -> Channels {
        Channels::along(self.0.match_indices(['C', 'S']).map(|(axis, _)| axis).collect(), shape)
    }

    /// For each axis, whether it is one of Z, Y and X.
    pub fn spatial(&self) -> impl Iterator<Item = bool> {
        self.0.chars().map(|letter| "ZYX".contains(letter))
    }
}

impl FromStr for Axes {
    type Err = Error;

    /// `S`, for colour samples, counts as `C`, and keeps its own letter only beside other channels.
    fn from_str(text: &str) -> Result<Self> {
        let letters = text.trim().to_ascii_uppercase();
        let once = |letter: char| "TZCYXS".contains(letter) && letters.matches(letter).count() == 1;
        if letters.is_empty() || !letters.chars().all(once) {
            return Err(err!(
                InvalidArgument,
                "`{text}` is not a list of axes; use each of T, Z, C, Y and X at most once, as in ZYX or TZCYX"
            ));
        }
        Ok(Self(if letters.contains('C') { letters } else { letters.replace('S', "C") }))
    }
}

impl fmt::Display for Axes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unlabelled_axes_are_spatial_unless_that_would_be_a_guess() {
        let axes = |shape: &[usize]| Axes::resolve(None, shape).ok().map(|axes| axes.0);
        assert_eq!(axes(&[5]).unwrap(), "X");
        assert_eq!(axes(&[1, 5, 5]).unwrap(), "ZYX");
        assert_eq!(axes(&[5, 5, 5, 1]).unwrap(), "ZYXT");
        assert_eq!(axes(&[1, 1, 5, 5, 5]).unwrap(), "TCZYX");
        assert_eq!(axes(&[2, 5, 5, 5]), None);
    }
}
