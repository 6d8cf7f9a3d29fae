//! Writes replies, and the two requests that the router sends.

use bytes::BufMut;

use super::fault::Fault;
use super::put::Put;

const KEEP_ALIVE: i32 = 152;

/// The start of a Java serialisation stream of a `java.lang.Exception`, up to its message.
const EXCEPTION_START: &[u8] = b"\xac\xed\x00\x05\
    sr\x00\x13java.lang.Exception\xd0\xfd\x1f\x3e\x1a\x3b\x1c\xc4\x02\x00\x00x\
    r\x00\x13java.lang.Throwable\xd5\xc6\x35\x27\x39\x77\xb8\xcb\x03\x00\x01\
    L\x00\x0ddetailMessaget\x00\x12Ljava/lang/String;xpt";

/// How to answer one request.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    /// The request's class id.
    pub class: i32,
    /// The request's dispatch id.
    pub session: i32,
    pub number: i32,
    /// A reply that is not wanted would complete some other call, so none is written.
    pub is_wanted: bool,
}

impl Answer {
    /// The size of the reply's fields when each is zero or null.
    fn empty_fields_bytes(self) -> usize {
        match self.class {
            135 | 144 | 148 | 150 | 162 => 1,
            146 => 2,
            119 | 121 | 125 | 127 | 129 | 131 | 156 | 158 | 167 | 169 | 173 | 181 => 4,
            123 | 133 | 175 => 5,
            117 | 154 | 171 | 177 => 8,
            165 => 12,
            _ => 0,
        }
    }

    /// Writes the class id and the header of the reply.
    #[inline]
    pub fn write_header(self, fault: Option<&Fault>, out: &mut Vec<u8>) {
        out.put_i32(self.class.wrapping_add(1));
        out.put_bool(fault.is_none());
        out.put_optional(fault, |fault, out| {
            out.put_text(fault.class);
            out.put_optional_text(Some(&fault.text));
        });
        out.put_bool(false);
        out.put_i32(self.number);
    }

    /// Writes a successful reply. The fields after those in `fields` are zero or null.
    #[inline]
    pub fn succeed(self, fields: &[u8], out: &mut Vec<u8>) {
        self.write(None, fields, out);
    }

    pub fn fail(self, fault: &Fault, out: &mut Vec<u8>) {
        let has_error_code = matches!(self.class, 165 | 167 | 169 | 173 | 175 | 177 | 181);
        let code = fault.xa_code.to_be_bytes();
        self.write(Some(fault), if has_error_code { &code } else { &[] }, out);
    }

    #[inline]
    fn write(self, fault: Option<&Fault>, fields: &[u8], out: &mut Vec<u8>) {
        if self.is_wanted {
            out.put_sized(|out| {
                self.write_header(fault, out);
                out.extend_from_slice(fields);
                out.put_bytes(0, self.empty_fields_bytes().saturating_sub(fields.len()));
            });
        }
    }
}

/// Accepts the client's version, or refuses it with a text.
pub fn write_version_reply(refusal: Option<&str>, out: &mut Vec<u8>) {
    out.put_sized(|out| {
        out.put_i32(1);
        out.put_bool(refusal.is_none());
        out.put_optional(refusal, |text, out| {
            out.put_sized(|stream| {
                stream.extend_from_slice(EXCEPTION_START);
                stream.put_text(text);
                stream.push(b'x');
            });
        });
        out.put_bool(false);
        out.put_i32(0);
    });
}

/// Writes the class id and the header of a request that wants no reply.
#[inline]
pub fn write_request_header(class: i32, dispatch_id: i32, out: &mut Vec<u8>) {
    out.put_i32(class);
    out.put_i32(dispatch_id);
    // The request number and the correlation id, then no deadline.
    out.put_i64(0);
    out.put_i64(-1);
    out.put_bool(false);
}

pub fn write_keep_alive(out: &mut Vec<u8>) {
    out.put_sized(|out| write_request_header(KEEP_ALIVE, 0, out));
}
