//! The source for the runtimes of parallel programs. MPI's and NCCL's functions are wrapped; OpenMP and Kokkos
//! have interfaces for tools.
#![cfg(feature = "exports")]

mod interpose;
mod kokkos;
mod mpi;
mod nccl;
mod openmp;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_model::wire::Record;
use lanescope_session::{Thread, Topics, now};

static IS_ON: AtomicBool = AtomicBool::new(false);

/// Until this is called, each wrapper only passes its call on. Call it before the program has a second thread.
pub fn turn_on() {
    IS_ON.store(true, Relaxed);
    kokkos::invite_old_versions();
}

#[inline(always)]
fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// For a record that names no text.
#[inline(always)]
fn emit_at(time: u64, topic: Topics, record: impl Record + Copy) {
    #[cold]
    #[inline(never)]
    fn slowly(topic: Topics, record: impl Record) {
        Thread::annotate(|thread| thread.emit(topic, record));
    }
    if Thread::quickly(
        topic,
        #[inline(always)]
        |thread| thread.emit_quickly_at(time, record),
    )
    .is_none()
    {
        // A copy, so that the quick way can keep the record in registers.
        slowly(topic, std::hint::black_box(record));
    }
}

#[inline(always)]
fn emit(record: impl Record + Copy) {
    emit_at(now(), Topics::RUNTIMES, record);
}
