//! gzip, written on several threads as one stream.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
};

use flate2::{Compress, Compression, Crc, FlushCompress, bufread::GzDecoder};

use crate::formats::{
    pieces::{CODEC_BYTES, Stream},
    threads::{share, threads_within},
};

pub(super) const MAGIC: &[u8] = &[0x1f, 0x8b];
/// Fixed, so that the file does not depend on the budget or the threads.
const BLOCK_BYTES: usize = 128 << 10;
const LEVEL: u32 = 3;

/// Reads member after member, and unlike flate2's own reader allows padding after them.
pub(super) fn decode(file: BufReader<File>) -> Stream {
    struct Members(Option<GzDecoder<BufReader<File>>>);

    impl Read for Members {
        fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            while let Some(member) = &mut self.0 {
                let count = member.read(out)?;
                if count > 0 || out.is_empty() {
                    return Ok(count);
                }
                let more = member.get_mut().fill_buf()?.first() == MAGIC.first();
                self.0 = self.0.take().filter(|_| more).map(|member| GzDecoder::new(member.into_inner()));
            }
            Ok(0)
        }
    }
    Box::new(Members(Some(GzDecoder::new(file))))
}

/// Deflates blocks independently. Each ends on a whole byte, so together they are one stream.
pub(super) struct Encoder {
    file: File,
    waiting: Vec<u8>,
    threads: usize,
    crc: Crc,
}

impl Encoder {
    const BLOCKS_PER_THREAD: usize = 4;

    pub fn new(mut file: File, buffer_bytes: u64, threads: usize) -> io::Result<Self> {
        file.write_all(&[MAGIC, &[8, 0, 0, 0, 0, 0, 0, 255]].concat())?;
        let thread_bytes = CODEC_BYTES + (2 * Self::BLOCKS_PER_THREAD * BLOCK_BYTES) as u64;
        let threads = threads_within(buffer_bytes, thread_bytes, threads);
        Ok(Self { file, waiting: Vec::new(), threads, crc: Crc::new() })
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let batch = BLOCK_BYTES * if self.threads > 1 { self.threads * Self::BLOCKS_PER_THREAD } else { 1 };
        while !bytes.is_empty() {
            let (now, rest) = bytes.split_at(bytes.len().min(batch - self.waiting.len()));
            self.waiting.extend_from_slice(now);
            if self.waiting.len() == batch {
                self.flush()?;
            }
            bytes = rest;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let blocks = self.waiting.chunks(BLOCK_BYTES);
        let mut done = Vec::from_iter(blocks.clone().map(|_| (Vec::new(), Crc::new())));
        share(self.threads, blocks.zip(&mut done), |(block, slot)| Ok(deflate(block).map(|made| *slot = made)?))
            .map_err(io::Error::other)?;
        for (packed, crc) in done {
            self.file.write_all(&packed)?;
            self.crc.combine(&crc);
        }
        self.waiting.clear();
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        const EMPTY_LAST_BLOCK: &[u8] = &[3, 0];
        self.flush()?;
        let (sum, length) = (self.crc.sum().to_le_bytes(), self.crc.amount().to_le_bytes());
        self.file.write_all(&[EMPTY_LAST_BLOCK, &sum, &length].concat())
    }
}

fn deflate(block: &[u8]) -> io::Result<(Vec<u8>, Crc)> {
    let (mut packed, mut crc) = (Vec::with_capacity(block.len() + block.len() / 8 + 128), Crc::new());
    let mut compress = Compress::new(Compression::new(LEVEL), false);
    compress.compress_vec(block, &mut packed, FlushCompress::Sync)?;
    if compress.total_in() != block.len() as u64 || packed.len() == packed.capacity() {
        return Err(io::Error::other("a block grew beyond deflate's bound"));
    }
    crc.update(block);
    Ok((packed, crc))
}
