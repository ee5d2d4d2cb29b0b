//! Numbers as people write them: `7.06` and `0.4`, and an exponent only where it saves many zeros.

/// The shortest text that reads back as the same number.
pub(crate) fn exact(value: f64) -> String {
    if value == 0.0 || (1e-4..1e7).contains(&value.abs()) { value.to_string() } else { format!("{value:e}") }
}

/// A measurement, to three significant digits.
pub(crate) fn rounded(value: f64) -> String {
    exact(to_digits(value, 3))
}

/// An upper bound, to three significant digits. The text is never less than the bound.
pub(crate) fn rounded_up(bound: f64) -> String {
    let nearest = to_digits(bound, 3);
    if nearest >= bound || !bound.is_normal() {
        return exact(nearest.max(bound));
    }
    exact(to_digits(nearest + 10_f64.powf(bound.log10().floor() - 2.0), 3))
}

/// A voxel's sides, without the stray digits that come from converting units.
#[cfg(feature = "files")]
pub(crate) fn sides(spacing: &[f64]) -> String {
    spacing.iter().map(|&side| exact(to_digits(side, 6))).collect::<Vec<_>>().join(" × ")
}

pub(crate) fn to_digits(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_numbers_have_no_exponent_and_no_stray_digits() {
        let shown = [7.0624, 0.39999999999999974, 0.0, 1234.5, -0.001234, 1.2345e-7, 9.999e20].map(rounded);
        assert_eq!(shown, ["7.06", "0.4", "0", "1230", "-0.00123", "1.23e-7", "1e21"]);
        assert_eq!([7.061, 7.06, 9.991, 0.0, f64::INFINITY].map(rounded_up), ["7.07", "7.06", "10", "0", "inf"]);
    }

    #[test]
    fn a_bound_is_never_rounded_down_nor_up_by_more_than_a_hundredth() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let bound = rng.f64() * 10_f64.powi(rng.i32(-300..300));
            let shown: f64 = rounded_up(bound).parse().unwrap();
            assert!(bound <= shown && shown <= 1.01 * bound, "{bound} became {shown}");
        }
    }
}
