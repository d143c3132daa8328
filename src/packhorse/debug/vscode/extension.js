// Makes F5 run `hpc debug dap`. The debugging itself is all there.
const path = require("path");
const vscode = require("vscode");
const hpc = require("./hpc");
const { selectNodes } = require("./selector");

const [{ type, languages, initialConfigurations }] = require("./package.json").contributes.debuggers;

/** The open script, or what the open source file is usually built into. */
function currentProgram() {
  const document = vscode.window.activeTextEditor?.document;
  if (!languages.includes(document?.languageId))
    throw new Error('Open the source file to debug, or name a "program" in launch.json.');
  const { dir, name } = path.parse(document.fileName);
  return document.languageId === "python" ? document.fileName : path.join(dir, name);
}

/** F5 with no launch.json comes with an empty configuration. */
const resolveDebugConfiguration = (_folder, given) =>
  given.request ? given : { ...given, ...initialConfigurations[0] };

async function createDebugAdapterDescriptor({ workspaceFolder: folder }) {
  await hpc.run(folder, "--version"); // The editor says nothing of an adapter that cannot start.
  const [program, args] = hpc.commandLine(folder, ["debug", "dap"]);
  return new vscode.DebugAdapterExecutable(program, args, { cwd: folder?.uri.fsPath });
}

exports.activate = (context) =>
  context.subscriptions.push(
    vscode.debug.registerDebugConfigurationProvider(type, { resolveDebugConfiguration }),
    vscode.debug.registerDebugAdapterDescriptorFactory(type, { createDebugAdapterDescriptor }),
    vscode.commands.registerCommand("packhorse.currentProgram", currentProgram),
    vscode.commands.registerCommand("packhorse.selectNodes", () =>
      selectNodes(type).catch((error) => void vscode.window.showErrorMessage(error.message)),
    ),
  );
