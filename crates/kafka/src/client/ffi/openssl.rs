//! The one thing that is asked of librdkafka's OpenSSL directly.

use std::ffi::{c_int, c_void};

const OPENSSL_INIT_NO_ATEXIT: u64 = 0x0008_0000;

unsafe extern "C" {
    fn OPENSSL_init_crypto(options: u64, settings: *const c_void) -> c_int;
}

/// OpenSSL would free its state at exit, and crash the clients' threads that still run, as they do
/// after a failed start. Call this before making a client: only OpenSSL's first use decides.
pub(crate) fn keep_openssl_until_exit() {
    // SAFETY: Any thread may call it, any number of times, and null means the default settings.
    unsafe { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, std::ptr::null()) };
}
