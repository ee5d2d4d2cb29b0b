//! Where everything of one batch lies in its buffer: first what is sent, then what kernels make.

use super::{
    check::BatchPart,
    schema::{Field, Form, Kind, Schema},
};
use crate::{
    DType,
    kernel::{Encoding, Operation, Unpack},
};

/// What any device allows as the start of a binding.
const ALIGN: u64 = 256;

/// Something that the host writes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Piece {
    Samples,
    Offsets,
    Values,
    Present,
    /// Means and factors.
    Table,
}

/// An array that the batch shows.
pub(super) struct Shown {
    pub name: String,
    pub at: u64,
    pub shape: Vec<usize>,
    pub dtype: DType,
}

/// Sizes saturate, and the kernels mean nothing, until `total_bytes` has been checked against the
/// device's limit.
#[derive(Default)]
pub(super) struct BatchLayout {
    pub len: usize,
    /// Each with the number of its field, and its place.
    pub pieces: Vec<(usize, Piece, u64)>,
    pub kernels: Vec<Unpack>,
    pub shown: Vec<Shown>,
    pub sent_bytes: u64,
    pub total_bytes: u64,
}

/// One field of one batch.
struct Column<'a> {
    number: usize,
    name: &'a str,
    field: &'a Field,
    /// Samples of a dense field, and rows of any other.
    rows: usize,
    longest: usize,
    all_ones: bool,
}

fn product(sides: &[usize]) -> u64 {
    sides.iter().fold(1, |product, &side| product.saturating_mul(side as u64))
}

fn word(at: u64) -> u32 {
    (at / 4) as u32
}

impl BatchLayout {
    /// The parts must have been checked.
    pub fn new(schema: &Schema, parts: &[BatchPart<'_>]) -> Self {
        let len = parts.iter().map(BatchPart::len).sum();
        let on_device = schema.fields.iter().enumerate().filter(|(_, (_, field))| field.kind != Kind::Text);
        let columns: Vec<Column<'_>> = on_device
            .map(|(number, (name, field))| {
                let mut column = Column { number, name, field, rows: len, longest: 0, all_ones: true };
                if field.kind != Kind::Dense {
                    column.rows = 0;
                    for (part, value) in parts.iter().filter_map(|part| Some((part, part.values.get(name)?))) {
                        column.rows += value.shape[0];
                        column.longest =
                            part.lists(Some(value)).map(|rows| rows.len()).fold(column.longest, usize::max);
                        column.all_ones &= value.values.iter().all(|values| values.iter().all(|&value| value == 1.0));
                    }
                }
                column
            })
            .collect();

        let mut layout = Self { len, ..Self::default() };
        columns.iter().for_each(|column| layout.send(column));
        layout.sent_bytes = layout.end();
        columns.iter().for_each(|column| layout.expand(column));
        layout.total_bytes = layout.end();
        layout
    }

    fn end(&self) -> u64 {
        self.total_bytes.max(1).checked_next_multiple_of(8).unwrap_or(u64::MAX)
    }

    /// Even an empty array has a word, because a binding cannot be empty.
    fn reserve(&mut self, shape: &[usize], dtype: DType) -> u64 {
        let at = self.total_bytes.checked_next_multiple_of(ALIGN).unwrap_or(u64::MAX);
        self.total_bytes = at.saturating_add(product(shape).saturating_mul(dtype.bytes() as u64).max(4));
        at
    }

    fn send(&mut self, &Column { number, field, rows, all_ones, .. }: &Column<'_>) {
        let channels = field.normalization.as_ref().map(|normalization| normalization.mean.len());
        for (wanted, piece, shape, dtype) in [
            (true, Piece::Samples, [rows, field.row_len()], field.packed_dtype()),
            (field.kind != Kind::Dense, Piece::Offsets, [self.len.saturating_add(1), 1], DType::I32),
            (!all_ones, Piece::Values, [rows, 1], DType::F32),
            (field.optional, Piece::Present, [self.len, 1], DType::U8),
            (channels.is_some(), Piece::Table, [channels.unwrap_or(0), 2], DType::F32),
        ] {
            if wanted {
                let at = self.reserve(&shape, dtype);
                self.pieces.push((number, piece, at));
            }
        }
    }

    fn place(&self, column: &Column<'_>, piece: Piece) -> Option<u64> {
        self.pieces.iter().find(|entry| (entry.0, entry.1) == (column.number, piece)).map(|entry| entry.2)
    }

    fn show(&mut self, column: &Column<'_>, suffix: &str, at: u64, shape: &[usize], dtype: DType) {
        self.shown.push(Shown { name: format!("{}{suffix}", column.name), at, shape: shape.into(), dtype });
    }

    /// Shows an array that `job` makes. Returns the job as it is run.
    fn make(&mut self, column: &Column<'_>, suffix: &str, shape: &[usize], dtype: DType, job: Unpack) -> Unpack {
        let at = self.reserve(shape, dtype);
        self.show(column, suffix, at, shape, dtype);
        let element_bytes = if job.is(Operation::Bytes) { 1 } else { 4 + 4 * u64::from(job.is(Operation::Widen64)) };
        let count = (product(shape).saturating_mul(dtype.bytes() as u64) / element_bytes) as u32;
        let is_padded = matches!(column.field.form, Form::Padded(_));
        let job =
            Unpack { output: word(at), count, padded_len: if is_padded { count / job.lists.max(1) } else { 0 }, ..job };
        self.kernels.extend((count > 0).then_some(job));
        job
    }

    fn expand(&mut self, column: &Column<'_>) {
        let (field, len) = (column.field, self.len);
        let samples = self.place(column, Piece::Samples).unwrap_or(0);
        let offsets = self.place(column, Piece::Offsets);
        let job = |operation: Operation, encoding: Encoding| Unpack {
            operation: operation as u32,
            encoding: encoding as u32,
            source: word(samples),
            offsets: offsets.map_or(0, word),
            lists: len as u32,
            row_len: 1,
            ..Unpack::default()
        };
        let lists = match field.form {
            Form::Padded(length) => vec![len, length.unwrap_or(column.longest)],
            _ => vec![column.rows],
        };
        if field.kind == Kind::Sparse {
            self.expand_sparse(column, &lists, &job);
        } else {
            self.expand_rows(column, &lists, &job);
        }
        if let (Some(offsets), Form::Joined) = (offsets, field.form) {
            self.show(column, ".offsets", offsets, &[len + 1], DType::I32);
            self.make(column, ".batch", &lists, DType::I32, job(Operation::ListNumbers, Encoding::Word));
        }
        if let Some(present) = self.place(column, Piece::Present) {
            self.show(column, ".present", present, &[len], DType::U8);
        }
    }

    fn expand_rows(&mut self, column: &Column<'_>, lists: &[usize], job: &dyn Fn(Operation, Encoding) -> Unpack) {
        let (field, row_len) = (column.field, column.field.row_len());
        let shape = [lists, &field.shape].concat();
        if let Some((normalization, encoding)) = field.normalization.as_ref().zip(field.encoding()) {
            let job = Unpack {
                row_len: row_len as u32,
                table: self.place(column, Piece::Table).map_or(0, word),
                channels: normalization.mean.len() as u32,
                channel_stride: normalization
                    .axis
                    .map_or(i32::MAX as u32, |axis| product(&field.shape[axis + 1..]) as u32),
                ..job(Operation::Normalize, encoding)
            };
            self.make(column, "", &shape, DType::F32, job);
        } else if field.form == Form::Joined {
            self.show(column, "", self.place(column, Piece::Samples).unwrap_or(0), &shape, field.dtype);
        } else {
            // Padding alone moves rows of any type, as words where they divide into words.
            let job = match row_len as u64 * field.dtype.bytes() as u64 {
                bytes if bytes.is_multiple_of(4) => {
                    Unpack { row_len: word(bytes), ..job(Operation::Widen32, Encoding::Word) }
                }
                bytes => Unpack { row_len: bytes as u32, ..job(Operation::Bytes, Encoding::U8) },
            };
            self.make(column, "", &shape, field.dtype, job);
        }
        if field.form != Form::Joined {
            self.make(
                column,
                ".mask",
                lists,
                DType::U8,
                Unpack { constant: 1, ..job(Operation::Bytes, Encoding::Constant) },
            );
        }
    }

    fn expand_sparse(&mut self, column: &Column<'_>, lists: &[usize], job: &dyn Fn(Operation, Encoding) -> Unpack) {
        let (field, values) = (column.field, self.place(column, Piece::Values));
        let encoding = field.encoding().unwrap_or(Encoding::Word);
        if field.form == Form::Scattered {
            let zeros = self.make(
                column,
                "",
                &[self.len, field.shape[0]],
                DType::F32,
                job(Operation::Widen32, Encoding::Constant),
            );
            let (output, count, values) = (zeros.output, field.shape[0] as u32, values.map_or(Unpack::NONE, word));
            self.kernels.push(Unpack { output, count, values, ..job(Operation::Scatter, encoding) });
            return;
        }
        let widen = if field.dtype == DType::I64 { Operation::Widen64 } else { Operation::Widen32 };
        self.make(column, "", lists, field.dtype, Unpack { fill: (-1_i32).cast_unsigned(), ..job(widen, encoding) });
        let job = match values {
            _ if !field.with_values => return,
            Some(values) if field.form == Form::Joined => {
                return self.show(column, ".values", values, lists, DType::F32);
            }
            Some(values) => Unpack { source: word(values), ..job(Operation::Widen32, Encoding::Word) },
            None => Unpack { constant: 1_f32.to_bits(), ..job(Operation::Widen32, Encoding::Constant) },
        };
        self.make(column, ".values", lists, DType::F32, job);
    }
}
