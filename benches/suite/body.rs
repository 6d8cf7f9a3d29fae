//! What the generator's messages hold, after their numbers.

use rand::{Rng, RngExt};
use serde_json::json;

#[derive(Clone, Copy)]
pub enum Body {
    /// Bytes that do not compress.
    Random,
    /// A till's sales, with random values, cut off at the body's size.
    Json,
}

impl Body {
    pub fn fill(self, bytes: &mut [u8]) {
        match self {
            Self::Random => rand::rng().fill_bytes(bytes),
            Self::Json => {
                let sales = std::iter::repeat_with(|| sale().to_string().into_bytes()).flatten();
                bytes.iter_mut().zip(sales).for_each(|(byte, text)| *byte = text);
            }
        }
    }
}

fn sale() -> serde_json::Value {
    let number = |end: u64| rand::rng().random_range(0..end);
    let line = |_| {
        let (article, price) = (4_000_000_000_000 + number(100_000), number(10_000) as f64 / 100.0);
        json!({"article": article.to_string(), "quantity": 1 + number(5), "unit_price": price, "tax_rate": 19})
    };
    let (minute, second, payment) = (number(60), number(60), ["card", "cash"][number(2) as usize]);
    json!({
        "receipt_id": format!("{:016x}", number(u64::MAX)),
        "shop": format!("shop{}", number(200)),
        "till": number(8),
        "time": format!("2026-03-02T14:{minute:02}:{second:02}Z"),
        "currency": "EUR",
        "payment_method": payment,
        "lines": Vec::from_iter((0..1 + number(4)).map(line)),
    })
}
