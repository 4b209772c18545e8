//! The MCP server, through the official Python client, and on the wire.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use super::*;

#[test]
fn the_python_client_gets_every_tools_answer() {
    let sandbox = with_nvjpeg();
    sandbox.run("run memory --backend cpu -- --size 1MiB --seconds 1ms --metrics read").exits(0);
    let mut client = Command::new(tools().join("python/bin/python"));
    client.args([&format!("{FIXTURES}/mcp_client.py"), env!("CARGO_BIN_EXE_echolock")]).current_dir(sandbox.path(""));
    Ran::of(&mut client).exits(0).says("all asked");
}

#[test]
fn a_cancelled_call_stops_and_gets_no_reply() {
    let sandbox = with_nvjpeg();
    // Long to read, and small on disk: each file is a compressed bundle of 32 MiB of empty statements.
    let write = "import os, struct, zlib; n = 32 << 20; ptx = b'.version 8.0 .target sm_80'.ljust(n, b';'); \
        z = zlib.compress(b'__CLANG_OFFLOAD_BUNDLE__' + struct.pack('<4Q', 1, 64, n, 8) + b'hip-slow' + ptx); \
        z = b'CCOB' + struct.pack('<HHIQ', 1, 0, n + 64, 0) + z; \
        os.mkdir('slow'); [open(f'slow/{i}', 'wb').write(z) for i in range(1000)]";
    tool(&sandbox, &format!("python3 -c \"{write}\""));
    let mut server = sandbox.command(&["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut replies) =
        (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()).lines());
    let mut send = |id: Option<u32>, method: &str, params: Value| {
        let mut message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        id.inspect(|id| message["id"] = (*id).into());
        writeln!(input, "{message}").unwrap();
    };
    let mut next = || replies.next().map(|reply| serde_json::from_str::<Value>(&reply.unwrap()).unwrap());
    let client = json!({"name": "test", "version": "0"});
    send(Some(1), "initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}));
    assert_eq!(next().unwrap()["result"]["serverInfo"]["name"], "echolock");
    send(None, "notifications/initialized", json!({}));

    send(Some(2), "tools/call", json!({"name": "inspect", "arguments": {"path": "slow"}}));
    send(Some(3), "ping", json!({}));
    assert_eq!(next().unwrap()["id"], 3);
    let maps = || fs::read_to_string(format!("/proc/{}/maps", server.id())).unwrap();
    crate::rig::until("the server reads the folder", || maps().contains("/slow/"));
    send(None, "notifications/cancelled", json!({"requestId": 2}));
    // Only one call reads a binary at a time, so this is answered only once the cancelled one has stopped.
    send(Some(4), "tools/call", json!({"name": "inspect", "arguments": {"path": "lib.so"}}));
    let reply = next().unwrap();
    assert_eq!((&reply["id"], &reply["result"]["structuredContent"]["kernels"]), (&json!(4), &json!(3968)));

    drop(input);
    assert!(next().is_none() && server.wait().unwrap().success());
}

#[test]
fn a_line_that_is_not_json_gets_a_parse_error_and_the_server_goes_on() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.command(&["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut replies) =
        (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()).lines());
    let mut ask = |line: &[u8]| {
        input.write_all(&[line, b"\r\n"].concat()).unwrap();
        serde_json::from_str::<Value>(&replies.next().unwrap().unwrap()).unwrap()
    };
    let client =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "0"}});
    let start = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client}).to_string();
    for (line, id, code) in [
        (&b"hello"[..], json!(null), json!(-32700)),
        (start.as_bytes(), json!(1), json!(null)),
        (b"{\"jsonrpc\": \"2.0\", \"id\": 2", json!(null), json!(-32700)),
        (b"\"\xff\"", json!(null), json!(-32700)),
        (b"\n{\"jsonrpc\": \"2.0\", \"id\": 3, \"method\": \"ping\"}", json!(3), json!(null)),
    ] {
        let reply = ask(line);
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &code), "{reply}");
    }
    drop(input);
    assert!(server.wait().unwrap().success());
}
