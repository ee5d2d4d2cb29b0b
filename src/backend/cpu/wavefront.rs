//! Runs a grid of tasks, each after its predecessor along every axis, on a pool of threads.
//!
//! No thread ever waits for a particular other one, so sharing cores with I/O costs little.

use std::sync::atomic::{AtomicU8, Ordering};

const AXES: usize = 4;

pub(super) type BoxIndex = [usize; AXES];

/// The last axis is preferred: a thread stays on it while it can, which keeps its cache warm.
pub(super) fn run(counts: BoxIndex, pool: Option<&rayon::ThreadPool>, work: &(dyn Fn(BoxIndex) + Sync)) {
    let total: usize = counts.iter().product();
    let mut strides = [1; AXES];
    for axis in (0..AXES - 1).rev() {
        strides[axis] = strides[axis + 1] * counts[axis + 1];
    }
    let mut grid = Grid { counts, strides, blockers: Vec::new(), work };
    match pool {
        Some(pool) if total > 1 => {
            let blockers = |index| grid.task(index).iter().filter(|&&at| at > 0).count() as u8;
            grid.blockers = (0..total).map(blockers).map(AtomicU8::new).collect();
            pool.scope_fifo(|scope| grid.run_from(0, scope));
        }
        _ => (0..total).for_each(|index| work(grid.task(index))),
    }
}

struct Grid<'a> {
    counts: BoxIndex,
    strides: BoxIndex,
    /// For each task, how many of its predecessors have yet to finish.
    blockers: Vec<AtomicU8>,
    work: &'a (dyn Fn(BoxIndex) + Sync),
}

impl Grid<'_> {
    fn task(&self, index: usize) -> BoxIndex {
        std::array::from_fn(|axis| index / self.strides[axis] % self.counts[axis])
    }

    fn run_from<'s>(&'s self, first: usize, scope: &rayon::ScopeFifo<'s>) {
        let mut next = Some(first);
        while let Some(index) = next.take() {
            let task = self.task(index);
            (self.work)(task);
            for axis in (0..AXES).rev().filter(|&axis| task[axis] + 1 < self.counts[axis]) {
                let successor = index + self.strides[axis];
                if self.blockers[successor].fetch_sub(1, Ordering::AcqRel) > 1 {
                    continue;
                }
                if next.is_none() {
                    next = Some(successor);
                } else {
                    scope.spawn_fifo(move |scope| self.run_from(successor, scope));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    #[test]
    fn every_task_runs_once_and_after_its_predecessors() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
        let done = Mutex::new(Vec::new());
        super::run([3, 1, 4, 5], Some(&pool), &|task| {
            for axis in (0..4).filter(|&axis| task[axis] > 0) {
                let mut before = task;
                before[axis] -= 1;
                assert!(done.lock().unwrap().contains(&before));
            }
            std::thread::yield_now();
            done.lock().unwrap().push(task);
        });
        assert_eq!(done.into_inner().unwrap().len(), 60);
    }
}
