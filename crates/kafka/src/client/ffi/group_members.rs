//! The members of a consumer group, seen without joining it.

use std::ffi::{CStr, CString, c_char};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::check;
use super::group_offsets::ask;

pub(crate) struct MemberDescription {
    pub client_id: String,
    pub host: String,
}

/// Blocks until the group's coordinator answers. A group that does not exist has no members.
pub(crate) fn list_group_members<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    timeout: Duration,
) -> Result<Vec<MemberDescription>, Code> {
    let group = CString::new(group).map_err(|_| Code::InvalidGroupId)?;
    // SAFETY: the request copies the name, and the result is read while its event is alive.
    unsafe {
        let event = ask(client, group.as_ptr(), sys::rd_kafka_DescribeConsumerGroups, timeout)?;
        let result = sys::rd_kafka_event_DescribeConsumerGroups_result(event.get());
        if result.is_null() {
            return Err(Code::BadMessage);
        }
        let mut count = 0;
        let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
        if count == 0 {
            return Err(Code::BadMessage);
        }
        let error = sys::rd_kafka_ConsumerGroupDescription_error(*groups);
        match sys::rd_kafka_error_code(error).into() {
            Code::GroupIdNotFound => return Ok(Vec::new()),
            code => check(code)?,
        }
        let text = |text: *const c_char| match text.is_null() {
            true => String::new(),
            false => CStr::from_ptr(text).to_string_lossy().into_owned(),
        };
        let member = |index| {
            let member = sys::rd_kafka_ConsumerGroupDescription_member(*groups, index);
            MemberDescription {
                client_id: text(sys::rd_kafka_MemberDescription_client_id(member)),
                host: text(sys::rd_kafka_MemberDescription_host(member)),
            }
        };
        Ok((0..sys::rd_kafka_ConsumerGroupDescription_member_count(*groups)).map(member).collect())
    }
}
