//! Carries bytes through the pinned pool into a framework's own memory on a CUDA card.
//!
//! It takes no device slot, so a batch may have any size, and whatever is kept of it costs only its own bytes.
#![expect(unsafe_code, reason = "the Python package vouches for raw addresses and streams")]

use std::{ffi::c_void, sync::Arc};

use super::lease::{Depths, PoolClient};
use crate::{
    Device,
    backend::cuda::framework::{self, Mark, Parcel},
    error::Result,
};

/// Larger pieces would pin more memory, and cross the bus no faster.
const MOST_PIECE_BYTES: u64 = 64 << 20;
/// One is filled while two wait for the card.
const SLOTS: usize = 3;

/// One loader's use of a card's pinned pool.
pub struct Relay(Arc<PoolClient>);

impl Relay {
    /// Nothing is allocated until the first bytes are sent.
    ///
    /// # Errors
    ///
    /// If a budget in the environment makes no sense.
    pub fn new(device: &Device) -> Result<Self> {
        PoolClient::new(device, Depths { pinned: SLOTS, on_device: 0 }, true).map(Self)
    }

    /// Makes later uploads wait for what `stream` has queued, which may still use the memory that they go to.
    ///
    /// # Safety
    ///
    /// `stream` must be a live stream of the card's primary context.
    ///
    /// # Errors
    ///
    /// If the card is lost.
    pub unsafe fn follow(&self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller answers for the stream.
        unsafe { framework::upload_after(self.0.device.backend(), stream) }
    }

    /// Queues the upload of each slice to its address, and returns the end of the last. It waits only for pinned
    /// memory, and has finished with the slices when it returns.
    ///
    /// # Safety
    ///
    /// Each address must have room for its slice in the card's primary context, until the mark is reached.
    ///
    /// # Errors
    ///
    /// If no pinned memory can be had, or the card is lost. No upload is then under way.
    pub unsafe fn send(&self, mut left: Vec<(&[u8], u64)>) -> Result<Option<Mark>> {
        // A slot is made a quarter larger than is asked for.
        let most = (self.0.pools.lock().pinned.budget.limit() / (SLOTS as u64 + 1)).clamp(8, MOST_PIECE_BYTES) as usize;
        left.retain(|(bytes, _)| !bytes.is_empty());
        let mut last: Option<Mark> = None;
        while !left.is_empty() {
            let (mut piece, mut filled) = (Vec::new(), 0);
            while let Some((bytes, address)) = left.pop_if(|_| filled < most) {
                let (now, later) = bytes.split_at(bytes.len().min(most - filled));
                left.extend((!later.is_empty()).then_some((later, address + now.len() as u64)));
                piece.push((now, Parcel { offset: filled, address, bytes: now.len() }));
                filled += now.len();
            }
            // SAFETY: the caller answers for the addresses.
            let sent = unsafe { self.send_piece(&piece, filled as u64) };
            last = Some(sent.inspect_err(|_| last.iter().for_each(|mark| drop(mark.wait())))?);
        }
        Ok(last)
    }

    unsafe fn send_piece(&self, piece: &[(&[u8], Parcel)], bytes: u64) -> Result<Mark> {
        let (backend, mut slot) = (self.0.device.backend(), self.0.pinned_slot(bytes)?);
        let mut send = || {
            pollster::block_on(slot.wait(backend))?;
            backend.write(&slot.buffer, &mut |mut writer| {
                piece.iter().for_each(|(bytes, parcel)| writer.put(parcel.offset, bytes));
                Ok(())
            })?;
            // SAFETY: the caller answers for the addresses, and the slot has just been filled with the parcels.
            unsafe { framework::upload(backend, &slot.buffer, piece.iter().map(|(_, parcel)| *parcel)) }
        };
        let sent = send();
        self.0.pools.update(|state| state.pinned.give(slot));
        sent
    }
}
