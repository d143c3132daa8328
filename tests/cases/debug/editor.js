// Passes JSON lines to and from Microsoft's test client for debug adapters, which runs `hpc debug dap`.
const path = require("path");
const readline = require("readline");
const { DebugClient } = require("@vscode/debugadapter-testsupport");

const print = (message) => console.log(JSON.stringify(message));
const client = new DebugClient("sh", path.join(__dirname, "adapter.sh"), "packhorse", {}, true);
for (const event of "initialized stopped continued output thread breakpoint exited terminated".split(" "))
  client.on(event, print);

client.start().then(() =>
  readline
    .createInterface({ input: process.stdin })
    .on("line", (line) => {
      const { id, command, arguments: given } = JSON.parse(line);
      client.send(command, given).then(
        (response) => print({ id, body: response.body }),
        (error) => print({ id, error: error.message }),
      );
    })
    .on("close", () => process.exit()),
);
