//! Vectors in the space that a volume lies in.

pub(super) type Vector = [f64; 3];

pub(super) fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

pub(super) fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

pub(super) fn minus(a: Vector, b: Vector) -> Vector {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2]]
}

pub(super) fn times(vector: Vector, factor: f64) -> Vector {
    // Adding zero turns -0 into 0, which would otherwise show in text headers.
    vector.map(|part| part * factor + 0.0)
}

pub(super) fn length(vector: Vector) -> f64 {
    dot(vector, vector).sqrt()
}

pub(super) fn unit(vector: Vector) -> Vector {
    vector.map(|part| part / length(vector))
}

pub(super) fn alike(a: &[Vector], b: &[Vector]) -> bool {
    a.iter().zip(b).all(|(&a, &b)| length(minus(a, b)) < 1e-3)
}

/// The first three numbers, and zero for any that are missing.
pub(super) fn vector(numbers: &[f64]) -> Vector {
    std::array::from_fn(|index| numbers.get(index).copied().unwrap_or(0.0))
}

/// Between coordinates that grow to the left and the back, and those that grow the other way.
pub(super) fn flip_xy([x, y, z]: Vector) -> Vector {
    [0.0 - x, 0.0 - y, z]
}

pub(super) const UPRIGHT: [Vector; 3] = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
