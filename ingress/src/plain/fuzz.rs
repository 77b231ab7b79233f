//! The fuzz target for the short way.

use super::{Parsed, parse};
use crate::limits::SMALL_BODY;

/// A plain request is one from the end of its head on, whatever follows, and at no point before.
pub fn request(input: &[u8]) {
    let Parsed::Plain(request, head, whole) = parse(input) else { return };
    assert!(whole - head <= SMALL_BODY);
    let Parsed::Plain(same, same_head, same_whole) = parse(&input[..head]) else {
        panic!("the head alone is not plain");
    };
    assert_eq!((same.uri(), same.headers()), (request.uri(), request.headers()));
    assert_eq!((same_head, same_whole), (head, whole));
    assert!((0..head).all(|cut| matches!(parse(&input[..cut]), Parsed::Incomplete)));
}
