//! The program's memory. Reading a large table is otherwise dominated by page faults, which mimalloc's huge pages avoid.

use std::alloc::{GlobalAlloc, Layout};
use std::io::Write;

use mimalloc::MiMalloc;

/// Where there is no memory left it ends the program as any refusal does, in place of an abort.
pub struct Allocator;

#[inline]
fn granted(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        let _ = std::io::stderr().write_all(
            b"error: the input needs more memory than there is; give fewer rows, as a table takes 8 bytes a cell\n",
        );
        std::process::exit(2);
    }
    memory
}

#[expect(unsafe_code, reason = "stable Rust has no other hook for a failed allocation")]
// SAFETY: each call goes to mimalloc unchanged, and so does its result unless the program ends.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { MiMalloc.realloc(memory, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(memory, layout) }
    }
}
