//! Lua scripts, loaded where a server turns out not to have them.

use std::sync::OnceLock;

use redis::{Cmd, ToRedisArgs};

/// Gives scripts `look`: `redis.call` for a command that reads one key, counted as our own lookup.
const PRELUDE: &str = "\
local hits, misses = 0, 0
local function look(command, ...)
  local reply = redis.call(command, ...)
  local missing = reply == false
  if not missing and command ~= 'GET' and command ~= 'HGET' then
    if command == 'PTTL' or command == 'TTL' then missing = reply == -2
    elseif command == 'TYPE' then missing = reply.ok == 'none'
    else missing = reply == 0 or reply == '' or (type(reply) == 'table' and not reply[1]) end
  end
  if missing then misses = misses + 1 else hits = hits + 1 end
  return reply
end
";

/// A script, to be declared as a `static`. It must be safe to run twice.
///
/// The body reads keys with `look('GET', key)` instead of `redis.call`, so that its reads can be
/// taken out of the hit rate.
pub struct Script {
    body: &'static str,
    whole: OnceLock<(String, String)>,
}

impl Script {
    pub const fn new(body: &'static str) -> Self {
        Self { body, whole: OnceLock::new() }
    }

    fn source_and_hash(&self) -> &(String, String) {
        self.whole.get_or_init(|| {
            let source = format!(
                "{PRELUDE}local reply = (function()\n{}\nend)()\nreturn {{hits, misses, reply}}",
                self.body
            );
            let hash = redis::Script::new(&source).get_hash().to_owned();
            (source, hash)
        })
    }

    pub(super) fn load(&self) -> Cmd {
        redis::cmd("SCRIPT").arg("LOAD").arg(&self.source_and_hash().0).take()
    }

    pub(super) fn call<K: AsRef<[u8]>>(&self, keys: &[K], arguments: impl ToRedisArgs) -> Cmd {
        let mut command = Cmd::with_capacity(keys.len() + 8, 256);
        command.arg("EVALSHA").arg(&self.source_and_hash().1).arg(keys.len());
        for key in keys {
            command.arg(key.as_ref());
        }
        command.arg(arguments);
        command
    }
}
