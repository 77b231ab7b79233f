//! Waiting for a client's events without serving them.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::{from_ref, null_mut};
use std::thread::{self, Thread};

use rdkafka::bindings as sys;

use super::{Native, Owned};

/// Unparks the thread that made it whenever the client's main queue stops being empty. The
/// wrapper's own wait always lasts its whole timeout, so nothing can be done between events.
pub(crate) struct QueueWaker<'a> {
    queue: Owned<sys::rd_kafka_queue_t>,
    _thread: Box<Thread>,
    _client: PhantomData<&'a ()>,
}

impl<'a> QueueWaker<'a> {
    pub(crate) fn new(client: &'a impl Native) -> Option<Self> {
        let thread = Box::new(thread::current());
        // SAFETY: the client outlives the handle, and the callback is removed before its thread
        // is freed.
        let queue = unsafe {
            let queue = sys::rd_kafka_queue_get_main(client.native());
            let queue = Owned::new(queue, sys::rd_kafka_queue_destroy)?;
            let opaque = from_ref(&*thread).cast_mut().cast();
            sys::rd_kafka_queue_cb_event_enable(queue.get(), Some(wake), opaque);
            queue
        };
        Some(Self { queue, _thread: thread, _client: PhantomData })
    }

    pub(crate) fn waiting_events(&self) -> usize {
        // SAFETY: the queue is live.
        unsafe { sys::rd_kafka_queue_length(self.queue.get()) }
    }
}

impl Drop for QueueWaker<'_> {
    fn drop(&mut self) {
        // SAFETY: the queue is live. This takes the lock under which the callback runs.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.queue.get(), None, null_mut()) }
    }
}

unsafe extern "C" fn wake(_client: *mut sys::rd_kafka_t, thread: *mut c_void) {
    // SAFETY: it is the thread of a live waker.
    unsafe { &*thread.cast::<Thread>() }.unpark();
}
