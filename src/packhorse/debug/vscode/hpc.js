// Finds and runs `hpc`. No shell is involved, so names reach it as they are.
const { execFile } = require("child_process");
const fs = require("fs");
const vscode = require("vscode");
const origin = require("./origin.json"); // Written when the extension is packed.

/** The program and arguments of `hpc ...words`. */
function commandLine(folder, words) {
  const chosen = vscode.workspace.getConfiguration("packhorse", folder?.uri).get("hpcPath");
  const [program, ...first] = chosen ? [chosen] : fs.existsSync(origin[0]) ? origin : ["hpc"];
  return [program, [...first, ...words]];
}

/** Resolves to what it printed, or rejects with its own error message. */
function run(folder, ...words) {
  const [program, args] = commandLine(folder, words);
  const options = { cwd: folder?.uri.fsPath, maxBuffer: Infinity };
  return new Promise((resolve, reject) =>
    execFile(program, args, options, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      const unstarted = `Cannot run ${program} (${error.code}). Set packhorse.hpcPath to the hpc command.`;
      reject(new Error(stderr.trim().replace(/^Error: /, "") || unstarted));
    }),
  );
}

const json = async (folder, ...words) => JSON.parse(await run(folder, ...words, "--json"));

module.exports = { commandLine, run, json };
