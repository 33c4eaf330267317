//! Variables and files for some boards.
