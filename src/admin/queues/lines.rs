//! Cuts a text file into lines as it arrives, whichever way an editor or a shell has saved it.

use encoding_rs::{Decoder, DecoderResult, UTF_8};

use crate::config::MAX_TRANSFER_BYTES;

/// Base64 and escapes make a line longer than its message.
const MAX_LINE_BYTES: usize = 2 * MAX_TRANSFER_BYTES;
const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadText {
    #[error("it is not UTF-8 text; save the file as UTF-8")]
    Encoding,
    #[error("it is longer than {MAX_LINE_BYTES} bytes")]
    TooLong,
}

/// Reads UTF-8, or UTF-16 that has a byte order mark. It keeps only the line that is not whole yet.
pub struct Lines {
    decoder: Decoder,
    partial: String,
    number: u64,
}

impl Lines {
    pub fn new() -> Self {
        Self { decoder: UTF_8.new_decoder(), partial: String::new(), number: 1 }
    }

    /// The number of the line that is being read, from 1. After an error, it is the bad line's.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Takes the file's next bytes, or `None` at its end, and gives `visit` each whole line that is
    /// not blank, with its number.
    pub fn push<E: From<BadText>>(
        &mut self,
        bytes: Option<&[u8]>,
        mut visit: impl FnMut(u64, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        let (is_last, bytes) = (bytes.is_none(), bytes.unwrap_or_default());
        let most = self.decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        let mut text = String::with_capacity(most.ok_or(BadText::TooLong)?);
        let (result, _) =
            self.decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
        let is_decoded = result == DecoderResult::InputEmpty;
        text.extend((is_last && is_decoded).then_some('\n'));
        for piece in text.split_inclusive('\n') {
            if self.partial.len() + piece.len() > MAX_LINE_BYTES {
                return Err(BadText::TooLong.into());
            }
            self.partial.push_str(piece);
            if piece.ends_with('\n') {
                // Files that were joined have a byte order mark at the start of each part.
                let line = self.partial.trim_start_matches(BYTE_ORDER_MARK).trim_end();
                if !line.is_empty() {
                    visit(self.number, line)?;
                }
                self.partial.clear();
                self.number += 1;
            }
        }
        if is_decoded { Ok(()) } else { Err(BadText::Encoding.into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines, or the number of the bad one.
    fn read(file: &[u8], chunk_bytes: usize) -> Result<Vec<(u64, String)>, u64> {
        let (mut lines, mut all) = (Lines::new(), Vec::new());
        for chunk in file.chunks(chunk_bytes).map(Some).chain([None]) {
            let visit = |number, line: &str| {
                all.push((number, line.to_owned()));
                Ok::<_, BadText>(())
            };
            lines.push(chunk, visit).map_err(|_| lines.number())?;
        }
        Ok(all)
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved_and_however_it_arrives() {
        let text = "\u{feff}é\r\n\r\n  \n\u{feff}b\nc";
        let utf_16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        let expected = vec![(1, "é".to_owned()), (4, "b".into()), (5, "c".into())];
        for chunk_bytes in [1, 2, 3, 100] {
            assert_eq!(read(text.as_bytes(), chunk_bytes).as_ref(), Ok(&expected));
            assert_eq!(read(&utf_16, chunk_bytes).as_ref(), Ok(&expected));
            assert_eq!(read(b"a\n\nb\xe9c\nd\n", chunk_bytes), Err(3));
            assert_eq!(read(b"a\n\xc3", chunk_bytes), Err(2));
        }
    }
}
