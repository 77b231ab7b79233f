//! Holds a client to the address policy at each connection. That covers the nodes that a cluster
//! advertises, which no look at the bootstrap servers would.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::BorrowedFd;

use rdkafka::bindings as sys;
use rdkafka::error::{KafkaError, KafkaResult};
use rustix::io::Errno;
use socket2::{SockAddr, SockRef};

use super::Native;
use crate::client::diagnostics::Context;

/// The wrapper cannot set the callback before the client starts. So `client` must have been made
/// with no servers: until it is given them here, none of its threads reads the callback.
pub(crate) fn guard_and_bootstrap<S>(
    client: &impl Native<Context = Context<S>>,
    servers: &str,
) -> KafkaResult<()> {
    let servers = CString::new(servers)?;
    // SAFETY: the configuration is a field of the live client, and the list is copied.
    let added = unsafe {
        let config = sys::rd_kafka_conf(client.native()).cast_mut();
        sys::rd_kafka_conf_set_connect_cb(config, Some(connect::<S, _>));
        sys::rd_kafka_brokers_add(client.native(), servers.as_ptr())
    };
    match added {
        0 => Err(KafkaError::ClientCreation("no bootstrap server is a HOST:PORT".into())),
        _ => Ok(()),
    }
}

/// Returns zero once the connection is under way, or else an `errno`.
unsafe extern "C" fn connect<S, Sockaddr>(
    socket: c_int,
    address: *const Sockaddr,
    length: c_int,
    node: *const c_char,
    context: *mut c_void,
) -> c_int {
    // SAFETY: librdkafka lends an open socket, an address of `length` bytes and a string. The
    // wrapper makes the client's context its opaque pointer, and drops it after the client.
    let (socket, address, node, context) = unsafe {
        let address = SockAddr::try_init(|storage, room| {
            *room = (*room).min(length.unsigned_abs());
            std::ptr::copy_nonoverlapping(address.cast::<u8>(), storage.cast(), *room as usize);
            Ok(())
        });
        (
            BorrowedFd::borrow_raw(socket),
            address,
            CStr::from_ptr(node),
            &*context.cast::<Context<S>>(),
        )
    };
    let Some(address) = address.ok().and_then(|((), address)| address.as_socket()) else {
        return Errno::AFNOSUPPORT.raw_os_error();
    };
    let node = node.to_string_lossy();
    let host = node.rsplit_once(':').map_or(&*node, |(host, _port)| host);
    if !context.permits(host, address) {
        return Errno::ACCESS.raw_os_error();
    }
    let outcome = SockRef::from(&socket).connect(&address.into());
    match outcome.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO)) {
        Ok(()) | Err(Errno::INPROGRESS) => 0,
        Err(error) => error.raw_os_error(),
    }
}
