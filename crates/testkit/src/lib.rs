//! Real servers for the tests, each private and short-lived. `scripts/setup` installs them.

mod certificate;
mod disk;
mod mutations;
mod nginx;
mod pgbouncer;
mod postgres;
mod process;
mod rabbitmq;

pub use disk::{Disk, DiskFault};
pub use mutations::mutations;
pub use nginx::Nginx;
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use process::{Server, free_port};
pub use rabbitmq::RabbitMq;
