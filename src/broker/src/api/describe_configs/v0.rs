//! Version 0, which Kafka 4 and so `kafka-protocol` have dropped. Clients of Kafka 1.0 know no other.

use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use shardlog_wire::messages::describe_configs_request::DescribeConfigsResource;
use shardlog_wire::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use shardlog_wire::{Decodable, Encodable};

use crate::api::config_entries::Source;
use crate::api::older::WithOlder;

impl Decodable for WithOlder<DescribeConfigsRequest> {
    fn decode<B: ByteBuf>(buf: &mut B, version: i16) -> anyhow::Result<Self> {
        if version > 0 {
            return DescribeConfigsRequest::decode(buf, version).map(Self);
        }
        let resources = (0..buf.try_get_i32()?).map(|_| DescribeConfigsResource::decode(buf, 1));
        Ok(Self(DescribeConfigsRequest::default().with_resources(resources.collect::<Result<_, _>>()?)))
    }
}

impl Encodable for WithOlder<DescribeConfigsResponse> {
    fn encode<B: ByteBufMut>(&self, buf: &mut B, version: i16) -> anyhow::Result<()> {
        if version > 0 {
            return self.0.encode(buf, version);
        }
        buf.put_i32(self.0.throttle_time_ms);
        buf.put_i32(self.0.results.len().try_into()?);
        for result in &self.0.results {
            buf.put_i16(result.error_code);
            put_string(buf, result.error_message.as_deref())?;
            buf.put_i8(result.resource_type);
            put_string(buf, Some(&result.resource_name))?;
            buf.put_i32(result.configs.len().try_into()?);
            for config in &result.configs {
                put_string(buf, Some(&config.name))?;
                put_string(buf, config.value.as_deref())?;
                let is_default = config.config_source == Source::Default as i8;
                buf.put_slice(&[config.read_only, is_default, config.is_sensitive].map(u8::from));
            }
        }
        Ok(())
    }

    fn compute_size(&self, version: i16) -> anyhow::Result<usize> {
        if version > 0 {
            return self.0.compute_size(version);
        }
        let mut bytes = Vec::new();
        self.encode(&mut bytes, version).map(|()| bytes.len())
    }
}

fn put_string(buf: &mut impl ByteBufMut, text: Option<&str>) -> anyhow::Result<()> {
    buf.put_i16(text.map_or(Ok(-1), |text| text.len().try_into())?);
    buf.put_slice(text.unwrap_or_default().as_bytes());
    Ok(())
}
