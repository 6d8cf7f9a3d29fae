//! Finding requests in bytes that come in any pieces, and refusing those past the limit.

use bytes::BufMut;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

/// An AuthResponse with this many bytes.
fn object(size: usize) -> Vec<u8> {
    let mut out = Vec::new();
    write_request_header(107, 0, &mut out);
    out.put_counted(&vec![7; size]);
    out
}

fn frame(object: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_counted(object);
    out
}

fn bulk(sizes: &[usize]) -> Vec<u8> {
    let mut out = Vec::new();
    write_request_header(100, 0, &mut out);
    out.put_u32(sizes.len() as u32);
    sizes.iter().for_each(|size| out.extend(object(*size)));
    frame(&out)
}

/// Feeds the bytes in pieces. Returns each response's size, or `None` for a frame that is too large,
/// and the most bytes that were ever kept.
fn read(
    bytes: &[u8],
    piece: usize,
    max_bytes: usize,
) -> Result<(Vec<Option<usize>>, usize), Fault> {
    let (mut frames, mut buffer, mut found, mut most) =
        (Frames::default(), Vec::new(), Vec::new(), 0);
    for piece in bytes.chunks(piece) {
        buffer.extend_from_slice(piece);
        let mut input = &buffer[..];
        while let Some(item) = frames.next(&mut input, max_bytes)? {
            found.push(match item {
                Item::Request(Request { call: Call::AuthResponse(bytes), .. }, _) => {
                    Some(bytes.len())
                }
                _ => None,
            });
        }
        buffer = input.to_vec();
        most = most.max(buffer.len());
    }
    Ok((found, most))
}

proptest! {
    #![proptest_config(seeded(300))]
    #[test]
    fn requests_are_found_alone_and_in_bulks_however_the_bytes_are_cut(
        groups in vec(vec(0..300usize, 0..5), 0..6), piece in 1..200usize,
    ) {
        let encode = |sizes: &Vec<usize>| if let [size] = sizes[..] { frame(&object(size)) } else { bulk(sizes) };
        let (found, _) = read(&groups.iter().flat_map(encode).collect::<Vec<_>>(), piece, 400).unwrap();
        prop_assert_eq!(found, Vec::from_iter(groups.concat().into_iter().map(Some)));
    }

    #[test]
    fn no_bytes_panic_the_decoder(class in 99..184i32, fields in vec(0..4u8, 0..120), piece in 1..200usize) {
        let mut object = Vec::new();
        write_request_header(class, 1, &mut object);
        object.extend(&fields);
        let outcome = read(&frame(&object), piece, 400);
        prop_assert!(outcome.is_err() || outcome.is_ok_and(|(found, _)| class == 100 || found.len() == 1));
    }
}

#[test]
fn a_frame_past_the_limit_is_refused_on_its_length_and_never_kept() {
    let bytes = [frame(&object(100_000)), frame(&object(5))].concat();
    assert_eq!(read(&bytes[..29], 29, 400).unwrap().0, [None]);
    let (found, most_kept) = read(&bytes, 50, 400).unwrap();
    assert!(found == [None, Some(5)] && most_kept < 50);
    assert!(read(&bulk(&[5, 100_000]), 50, 400).unwrap_err().text.contains("more than 400 bytes"));
}

#[test]
fn a_size_that_does_not_match_is_an_error() {
    let (mut short, mut long) = (bulk(&[5]), bulk(&[5, 5]));
    short[32] = 2;
    long[32] = 1;
    for bytes in [
        short,
        long,
        frame(&[object(5), vec![0]].concat()),
        vec![0, 0, 0, 3, 0, 0, 0],
        vec![0xff; 40],
    ] {
        assert!(read(&bytes, 1000, 400).is_err(), "{bytes:?}");
    }
}
