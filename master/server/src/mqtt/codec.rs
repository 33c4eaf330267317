//! Reads and writes MQTT packets with rumqttc's codec.

use bytes::BytesMut;
use drupe_wire::limits::PACKET_BYTES;
use rumqttc::v5::mqttbytes::Error;
use rumqttc::v5::mqttbytes::v5::{Disconnect, DisconnectReasonCode as Reason, Packet, check};

/// Takes the next whole packet from the buffer. An oversized packet is refused as soon as its
/// header arrives.
pub fn next(buffer: &mut BytesMut) -> Result<Option<Packet>, Reason> {
    take(buffer, PACKET_BYTES)
}

/// Like [`next`], but skips malformed packets, because all boards share the connection to the
/// broker. The size limit is higher, because a will or properties can enlarge a packet on its way.
pub fn next_from_broker(buffer: &mut BytesMut) -> Result<Option<Packet>, Reason> {
    loop {
        let before = buffer.len();
        match take(buffer, 4 * PACKET_BYTES) {
            Err(_) if buffer.len() < before => {}
            result => return result,
        }
    }
}

fn take(buffer: &mut BytesMut, max_bytes: u32) -> Result<Option<Packet>, Reason> {
    let length = match check(buffer.iter(), Some(max_bytes)) {
        Ok(header) => header.frame_length(),
        Err(Error::InsufficientBytes(_)) => return Ok(None),
        Err(Error::PayloadSizeLimitExceeded { .. }) => return Err(Reason::PacketTooLarge),
        Err(_) => return Err(Reason::MalformedPacket),
    };
    let mut frame = buffer.split_to(length);
    // rumqttc reads neither of the short forms of DISCONNECT, which are the usual ones.
    let packet = match frame[..] {
        [0xe0, 0] | [0xe0, 1, 0] => {
            Ok(Packet::Disconnect(Disconnect::new(Reason::NormalDisconnection)))
        }
        [0xe0, 1, _] => Ok(Packet::Disconnect(Disconnect::new(Reason::DisconnectWithWillMessage))),
        _ => Packet::read(&mut frame, None),
    };
    packet.map(Some).map_err(|error| match error {
        Error::InvalidProtocolLevel(_) => Reason::ProtocolError,
        _ => Reason::MalformedPacket,
    })
}

pub fn encode(packet: &Packet) -> BytesMut {
    // rumqttc writes the wrong length for a DISCONNECT that has a reason.
    if let Packet::Disconnect(disconnect) = packet {
        return BytesMut::from(&[0xe0, 2, disconnect.reason_code as u8, 0][..]);
    }
    let mut bytes = BytesMut::new();
    packet.write(&mut bytes, None).expect("the server's own packets are well formed");
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_bytes_never_panic_and_are_always_consumed() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300_000 {
            let kind = (rng.u8(..16) << 4) | [0, 2, rng.u8(..16)][rng.usize(..3)];
            let mut body = if kind >> 4 == 1 { b"\0\x04MQTT\x05".to_vec() } else { Vec::new() };
            // Small bytes are valid lengths and property ids, so they reach more of the decoder.
            body.extend(
                (0..rng.u8(..24))
                    .map(|_| [0, rng.u8(..4), rng.u8(..43), rng.u8(..)][rng.usize(..4)]),
            );
            let mut buffer =
                BytesMut::from_iter([kind, u8::try_from(body.len()).unwrap()].iter().chain(&body));
            assert_ne!(next(&mut buffer), Ok(None));
            assert!(buffer.is_empty());
        }
    }

    #[test]
    fn an_oversized_packet_is_refused_before_it_has_arrived() {
        assert_eq!(
            next(&mut BytesMut::from(&[0x30, 0xff, 0xff, 0x7f][..])),
            Err(Reason::PacketTooLarge)
        );
    }
}
