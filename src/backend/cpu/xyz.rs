//! A vector of voxels for each axis, with the arithmetic that shaders have for `vec3`.

use std::ops::{Add, Mul, Sub};

/// A value for each axis.
#[derive(Clone, Copy)]
pub(super) struct Xyz<V> {
    pub x: V,
    pub y: V,
    pub z: V,
}

impl<V: Copy> Xyz<V> {
    #[inline(always)]
    pub fn all(value: V) -> Self {
        Self { x: value, y: value, z: value }
    }

    #[inline(always)]
    pub fn yzx(self) -> Self {
        Self { x: self.y, y: self.z, z: self.x }
    }

    #[inline(always)]
    pub fn zxy(self) -> Self {
        Self { x: self.z, y: self.x, z: self.y }
    }
}

macro_rules! for_each_axis {
    ($($operator:ident $method:ident),+) => {$(
        impl<V: $operator<Output = V>> $operator for Xyz<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self { x: self.x.$method(other.x), y: self.y.$method(other.y), z: self.z.$method(other.z) }
            }
        }
    )+};
}

for_each_axis!(Add add, Sub sub, Mul mul);
