//! Lossless JPEG (ITU-T T.81, annex H), a row at a time: each sample is a Huffman-coded difference
//! from what its neighbours predict. `jpeg-decoder` holds whole frames, and does not restart its
//! prediction at restart markers.

use std::io::{self, BufReader, Bytes, Read};

use super::form::Form;
use crate::formats::pieces::{self, Stream};

pub(in crate::formats) const START: [u8; 2] = [0xff, 0xd8];
const LOSSLESS_FRAME: u8 = 0xc3;
const TABLES: u8 = 0xc4;
const SCAN: u8 = 0xda;
const RESTART_INTERVAL: u8 = 0xdd;

fn damaged(what: &str) -> io::Error {
    io::Error::other(format!("a JPEG frame has {what}"))
}

#[derive(Clone, Default)]
struct Table {
    /// How many codes there are of each length, from 1 bit on.
    counts: [u8; 16],
    symbols: Vec<u8>,
}

struct Bits {
    bytes: Bytes<BufReader<Stream>>,
    window: u32,
    held: u32,
}

impl Bits {
    fn byte(&mut self) -> io::Result<u8> {
        self.bytes.next().ok_or(io::ErrorKind::UnexpectedEof)?
    }

    fn marker(&mut self) -> io::Result<u8> {
        self.held = 0;
        while self.byte()? != 0xff {}
        loop {
            match self.byte()? {
                0xff => {}
                marker => return Ok(marker),
            }
        }
    }

    fn take(&mut self, count: u32) -> io::Result<u32> {
        while self.held < count {
            let byte = self.byte()?;
            if byte == 0xff && self.byte()? != 0 {
                return Err(damaged("too little data"));
            }
            (self.window, self.held) = (self.window << 8 | u32::from(byte), self.held + 8);
        }
        self.held -= count;
        Ok(self.window >> self.held & ((1 << count) - 1))
    }

    fn difference(&mut self, table: &Table) -> io::Result<i32> {
        // `code` counts from the first code of the current length.
        let (mut code, mut shorter) = (0, 0);
        for count in table.counts.map(u32::from) {
            code = code << 1 | self.take(1)?;
            if code < count {
                return match table.symbols[(shorter + code) as usize].into() {
                    0 => Ok(0),
                    size @ 1..16 => {
                        let bits = self.take(size)? as i32;
                        Ok(if bits >> (size - 1) == 1 { bits } else { bits + 1 - (1 << size) })
                    }
                    16 => Ok(32768),
                    _ => break,
                };
            }
            (code, shorter) = (code - count, shorter + count);
        }
        Err(damaged("an unknown code"))
    }
}

struct Scan {
    /// For each sample of a pixel.
    tables: Vec<Table>,
    precision: u8,
    predictor: u8,
    /// The low bits that were dropped.
    shift: u8,
    restart_rows: usize,
}

fn read_header(bits: &mut Bits, form: Form) -> io::Result<Scan> {
    let (mut tables, mut precision, mut restart_pixels) = (vec![Table::default(); 4], 0, 0);
    let word = |high, low| usize::from(u16::from_be_bytes([high, low]));
    loop {
        let marker = bits.marker()?;
        if marker == START[1] {
            continue;
        }
        let length = word(bits.byte()?, bits.byte()?).saturating_sub(2);
        let segment = (0..length).map(|_| bits.byte()).collect::<io::Result<Vec<u8>>>()?;
        match (marker, &segment[..]) {
            (LOSSLESS_FRAME, &[depth @ 2..=16, a, b, c, d, samples, ref sampling @ ..]) => {
                let whole = samples == 1 || sampling.iter().skip(1).step_by(3).all(|&factors| factors == 0x11);
                if !whole || (word(a, b), word(c, d), samples.into()) != (form.rows, form.columns, form.samples) {
                    return Err(damaged("another size than the file gives"));
                }
                precision = depth;
            }
            (TABLES, mut rest) => {
                while let Some((&[number, ref counts @ ..], after)) = rest.split_first_chunk::<17>() {
                    let split = after.split_at_checked(counts.iter().map(|&count| usize::from(count)).sum());
                    let (symbols, after) = split.ok_or_else(|| damaged("half a table"))?;
                    (tables[usize::from(number & 3)], rest) =
                        (Table { counts: *counts, symbols: symbols.into() }, after);
                }
            }
            (RESTART_INTERVAL, &[high, low]) => restart_pixels = word(high, low),
            (SCAN, &[_, ref samples @ .., predictor @ 1..=7, _, shift])
                if samples.len() == 2 * form.samples && shift < precision && restart_pixels % form.columns == 0 =>
            {
                let tables = samples.chunks(2).map(|sample| tables[usize::from(sample[1] >> 4 & 3)].clone()).collect();
                let restart_rows = if restart_pixels > 0 { restart_pixels / form.columns } else { form.rows };
                return Ok(Scan { tables, precision, predictor, shift, restart_rows });
            }
            (SCAN, _) => return Err(damaged("a scan that is not lossless, or not of all its colours")),
            _ => {}
        }
    }
}

/// Gives little-endian samples.
pub(in crate::formats) fn decode(frame: BufReader<Stream>, form: Form) -> io::Result<Stream> {
    let mut bits = Bits { bytes: frame.bytes(), window: 0, held: 0 };
    let Scan { tables, precision, predictor, shift, restart_rows } = read_header(&mut bits, form)?;
    let (step, mut numbers) = (form.samples, 0..form.rows);
    let (mut above, mut row) = (vec![0; form.columns * step], vec![0; form.columns * step]);
    Ok(pieces::rows(move |out| {
        let Some(number) = numbers.next() else { return Ok(()) };
        let first = number % restart_rows == 0;
        if first && number > 0 && !(0xd0..=0xd7).contains(&bits.marker()?) {
            return Err(damaged("lost a restart marker"));
        }
        std::mem::swap(&mut above, &mut row);
        for (at, table) in (0..row.len()).zip(tables.iter().cycle()) {
            let predicted: i32 = match (at.checked_sub(step), first) {
                (None, true) => 1 << (precision - shift - 1),
                (None, false) => above[at],
                (Some(before), true) => row[before],
                (Some(before), false) => {
                    let (left, up, corner): (i32, i32, i32) = (row[before], above[at], above[before]);
                    match predictor {
                        1 => left,
                        2 => up,
                        3 => corner,
                        4 => left + up - corner,
                        5 => left + ((up - corner) >> 1),
                        6 => up + ((left - corner) >> 1),
                        _ => (left + up) / 2,
                    }
                }
            };
            row[at] = (predicted + bits.difference(table)?) & 0xffff;
            out.extend_from_slice(&(row[at] << shift).to_le_bytes()[..form.dtype.bytes()]);
        }
        Ok(())
    }))
}
