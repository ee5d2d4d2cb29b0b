//! The number types that samples may have.

use std::{fmt, str::FromStr};

use half::f16;

use crate::error::{Error, Result, err};

/// The type of a sample. It prints as NumPy's name, and parses from that or from Rust's.
///
/// ```
/// assert_eq!("u16".parse::<stillvox::DType>()?.to_string(), "uint16");
/// # Ok::<(), stillvox::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is the Rust type of the same name")]
pub enum DType {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    F32,
    F64,
}

/// Evaluates an expression with `$T` standing for the Rust type of a [`DType`].
#[doc(hidden)]
#[macro_export]
macro_rules! __with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::__with_element!(@ $dtype, $T, $body, U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64,
            F16 $crate::half::f16, F32 f32, F64 f64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })+
            #[allow(unreachable_patterns, reason = "outside this crate the enum is open")]
            _ => unreachable!("every type is listed"),
        }
    };
}
pub(crate) use __with_element as with_element;

impl DType {
    const ALL: [Self; 11] = [
        Self::U8,
        Self::I8,
        Self::U16,
        Self::I16,
        Self::U32,
        Self::I32,
        Self::U64,
        Self::I64,
        Self::F16,
        Self::F32,
        Self::F64,
    ];

    /// Bytes in one sample.
    pub fn bytes(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }

    /// NumPy's letter for the family: `u`, `i` or `f`.
    pub(crate) fn family(self) -> char {
        match self {
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => 'u',
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => 'i',
            Self::F16 | Self::F32 | Self::F64 => 'f',
        }
    }

    /// Whether `f32` holds every value of the type.
    pub(crate) fn fits_f32(self) -> bool {
        with_element!(self, T => T::FITS_F32)
    }

    /// The least and the greatest finite value.
    pub(crate) fn limits(self) -> [f64; 2] {
        with_element!(self, T => [f64::MIN, f64::MAX].map(|far| T::nearest(far).widen()))
    }

    pub(crate) fn from_parts(family: char, bytes: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.family() == family && dtype.bytes() as u64 == bytes)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let family = match self.family() {
            'u' => "uint",
            'i' => "int",
            _ => "float",
        };
        f.pad(&format!("{family}{}", 8 * self.bytes()))
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let found = ["uint", "int", "float", "u", "i", "f"].into_iter().find_map(|family| {
            let bits = name.strip_prefix(family)?;
            let (_, bytes) = [("8", 1), ("16", 2), ("32", 4), ("64", 8)].into_iter().find(|&(own, _)| own == bits)?;
            Self::from_parts(family.chars().next()?, bytes)
        });
        found.ok_or_else(|| {
            err!(
                InvalidArgument,
                "`{text}` is not a sample type; use u8, i8, u16, i16, u32, i32, u64, i64, f16, f32 or f64"
            )
        })
    }
}

/// A Rust type that samples may have: the integers of 8 to 64 bits, [`half::f16`], `f32` and `f64`.
/// No other type can implement it.
pub trait Element: Copy + fmt::Debug + PartialOrd + Send + Sync + 'static + Number {
    /// The same type, as a value.
    const DTYPE: DType;
}

/// Conversions. It cannot be named outside the crate, which seals [`Element`]. Neither its
/// items nor its bound on `Pod` are part of the API.
#[doc(hidden)]
pub trait Number: bytemuck::Pod + Send + Sync {
    /// Whether `f32` holds every value of the type.
    const FITS_F32: bool;

    fn widen(self) -> f64;

    fn narrow(self) -> f32;

    /// Rounds to nearest, ties to even, and saturates.
    fn nearest(value: f64) -> Self;

    #[inline(always)]
    fn nearest_f32(value: f32) -> Self {
        Self::nearest(value.into())
    }

    /// The difference from `offset`. Unlike `widen`, it keeps the low bits of a 64-bit integer that is near it.
    #[inline(always)]
    fn minus(self, offset: f64) -> f64 {
        self.widen() - offset
    }

    /// The reverse of [`minus`](Self::minus), rounded as by [`nearest`](Self::nearest).
    #[inline(always)]
    fn nearest_sum(offset: f64, difference: f64) -> Self {
        Self::nearest(offset + difference)
    }
}

macro_rules! element {
    ($type:ty, $variant:ident, fits: $fits:expr, |$wide:ident| $nearest:expr $(, $($method:item)+)?) => {
        impl Element for $type {
            const DTYPE: DType = DType::$variant;
        }

        impl Number for $type {
            const FITS_F32: bool = $fits;

            #[inline(always)]
            fn widen(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn narrow(self) -> f32 {
                self as f32
            }

            #[inline(always)]
            fn nearest($wide: f64) -> Self {
                $nearest
            }

            $($(#[inline(always)] $method)+)?
        }
    };
    // Adding 1.5 × 2²³ leaves the rounded integer in the low bits. Unlike a cast, it vectorises.
    (short $type:ty, $variant:ident) => {
        element!($type, $variant, fits: true, |value| value.round_ties_even() as Self,
            fn nearest_f32(value: f32) -> Self {
                (value.clamp(Self::MIN.into(), Self::MAX.into()) + 12_582_912.0).to_bits() as Self
            }
        );
    };
    (long $type:ty, $variant:ident) => {
        element!($type, $variant, fits: false, |value| value.round_ties_even() as Self);
    };
    // `f64` holds each half of such an integer exactly, but not the whole.
    (wider than f64 $type:ty, $variant:ident) => {
        element!($type, $variant, fits: false, |value| value.round_ties_even() as Self,
            fn minus(self, offset: f64) -> f64 {
                let low = self & 0xffff_ffff;
                ((self - low) as f64 - offset) + low as f64
            }

            fn nearest_sum(offset: f64, difference: f64) -> Self {
                let even = 2.0 * (offset / 2.0).trunc();
                let sum = (even as i128).saturating_add((offset - even + difference).round_ties_even() as i128);
                sum.clamp(Self::MIN.into(), Self::MAX.into()) as Self
            }
        );
    };
}

element!(short u8, U8);
element!(short i8, I8);
element!(short u16, U16);
element!(short i16, I16);
element!(long u32, U32);
element!(long i32, I32);
element!(wider than f64 u64, U64);
element!(wider than f64 i64, I64);
element!(f32, F32, fits: true, |value| Self::nearest_f32(value as f32),
    fn nearest_f32(value: f32) -> Self {
        value.clamp(Self::MIN, Self::MAX)
    }
);
element!(f64, F64, fits: false, |value| value.clamp(Self::MIN, Self::MAX));

impl Element for f16 {
    const DTYPE: DType = DType::F16;
}

impl Number for f16 {
    const FITS_F32: bool = true;

    #[inline(always)]
    fn widen(self) -> f64 {
        self.to_f64()
    }

    #[inline(always)]
    fn narrow(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        Self::from_f64(value.clamp(Self::MIN.to_f64(), Self::MAX.to_f64()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_round_ties_to_even_and_saturate() {
        for value in [-1e30, -40000.0, -129.0, -2.5, -0.5, 0.49, 0.5, 1.5, 2.5, 254.5, 255.5, 65535.6, 1e30_f32] {
            let rounded = value.round_ties_even();
            assert_eq!(u8::nearest_f32(value), rounded as u8);
            assert_eq!(i8::nearest_f32(value), rounded as i8);
            assert_eq!(u16::nearest_f32(value), rounded as u16);
            assert_eq!(i16::nearest_f32(value), rounded as i16);
            assert_eq!(i32::nearest_f32(value), rounded as i32);
        }
        assert_eq!(f16::nearest(1e9), f16::MAX);
        assert_eq!(f32::nearest(-1e300), f32::MIN);
    }

    #[test]
    fn a_64_bit_integer_keeps_its_low_bits_beside_an_offset() {
        for value in [i64::MIN, i64::MIN + 3, -(1 << 60) - 7, -5, (1 << 53) + 1, i64::MAX] {
            assert_eq!(i64::nearest_sum(value.widen(), value.minus(value.widen())), value);
        }
        assert_eq!((u64::MAX - 2).minus(2_f64.powi(64)), -3.0);
        assert_eq!([u64::nearest_sum(2_f64.powi(64), 9.0), u64::nearest_sum(-4.0, 1.0)], [u64::MAX, 0]);
        assert_eq!([i64::nearest_sum(1001.0, 0.5), i64::nearest_sum(1000.25, 0.25)], [1002, 1000]);
    }
}
