// The node selector: asks where to run, and has `hpc debug init` write that into launch.json.
const path = require("path");
const vscode = require("vscode");
const hpc = require("./hpc");

const [{ configurationAttributes }] = require("./package.json").contributes.debuggers;
const SETTINGS = configurationAttributes.launch.properties;
const PLACEMENT = ["scheduler", "processes", "per", "nodeGroup", "nodes"];
const PROMPT = { title: "Select Nodes", ignoreFocusOut: true };

class Dismissed extends Error {}

async function answer(question) {
  const given = await question;
  if (given === undefined) throw new Dismissed();
  return given;
}

/** The current value comes first, so that Enter keeps it. */
async function pickOne(placeHolder, items, current) {
  const sorted = [...items].sort((a, b) => (b.value === current) - (a.value === current));
  return (await answer(vscode.window.showQuickPick(sorted, { ...PROMPT, placeHolder }))).value;
}

async function askConfiguration(type) {
  const folders = vscode.workspace.workspaceFolders ?? [];
  if (!folders.length) throw new Error("Open a folder first: the choice is kept in its launch.json.");
  const items = folders.flatMap((folder) =>
    (vscode.workspace.getConfiguration("launch", folder.uri).inspect("configurations")?.workspaceFolderValue ?? [])
      .filter((config) => config?.type === type)
      .map((config) => ({ label: config.name, description: folder.name, value: { folder, config } })),
  );
  if (items.length > 1) return pickOne("Which configuration?", items);
  return items[0]?.value ?? { folder: folders[0], config: {} };
}

async function askScheduler(folder, config) {
  const clusters = await hpc.json(folder, "clusters");
  const items = [
    { label: "This machine", description: "no cluster and no job", value: "" },
    { label: "localhost", description: "this machine's cluster", value: "localhost" },
    ...clusters.map(({ name, url }) => ({ label: name, description: url, value: name })),
  ].filter(({ value }) => value || !config.jobFile); // A job file takes a cluster.
  if (config.scheduler && !items.some(({ value }) => value === config.scheduler))
    items.push({ label: config.scheduler, value: config.scheduler });
  return pickOne("Head node (`hpc login` adds one)", items, config.scheduler ?? "");
}

async function askProcesses(config) {
  const { minimum, maximum, default: usual } = SETTINGS.processes;
  const fits = (text) => /^\s*\d+\s*$/.test(text) && +text >= minimum && +text <= maximum;
  const question = vscode.window.showInputBox({
    ...PROMPT,
    prompt: "Number of processes",
    value: String(config.processes ?? usual),
    validateInput: (text) => (fits(text) ? undefined : `Give a number from ${minimum} to ${maximum}.`),
  });
  return Number(await answer(question));
}

function askUnit(config) {
  const items = SETTINGS.per.enum.map((value) => ({ label: `One process per ${value}`, value }));
  return pickOne("Placement", items, config.per ?? "core");
}

const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const within = (group, nodes) => nodes.filter((node) => !group || node.groups.includes(group));

function askGroup(config, nodes) {
  const groups = ["", ...new Set(nodes.flatMap((node) => node.groups).sort())];
  const items = groups.map((value) => ({
    label: value || "Any group",
    description: count(within(value, nodes).length, "node"),
    value,
  }));
  return pickOne("Node group", items, config.nodeGroup ?? "");
}

async function askNodes(nodes, current) {
  const items = nodes.map((node) => ({
    label: node.name,
    description: [
      `${count(node.cores, "core")} (${node.cores_in_use} in use)`,
      `${(node.memory_mb / 1024).toFixed(1)} GiB`,
      node.health === "OK" ? node.state : `${node.state}, ${node.health}`,
    ].join(" · "),
    picked: current.some(({ name }) => name === node.name),
  }));
  const placeHolder = "Choose nodes, or none to leave that to the scheduler";
  const options = { ...PROMPT, placeHolder, canPickMany: true, matchOnDescription: true };
  return (await answer(vscode.window.showQuickPick(items, options))).map(({ label }) => label);
}

async function askPlacement(folder, config) {
  const scheduler = await askScheduler(folder, config);
  if (!scheduler) return { processes: await askProcesses(config) };
  const list = (...names) => hpc.json(folder, "node", "list", `--scheduler=${scheduler}`, ...names);
  const every = await vscode.window.withProgress(
    { location: vscode.ProgressLocation.Notification, title: `Asking ${scheduler} for its nodes` },
    () => list(),
  );
  const computing = every.filter((node) => node.roles.includes("compute"));
  if (!computing.length) throw new Error(`${scheduler} has no compute nodes.`);
  const processes = await askProcesses(config);
  const per = await askUnit(config);
  const nodeGroup = await askGroup(config, computing);
  // The head unfolds `n[1-4]`. It refuses the names if they were another cluster's.
  const current = config.nodes?.length ? await list(String(config.nodes)).catch(() => []) : [];
  const nodes = await askNodes(within(nodeGroup, computing), current);
  return { scheduler, processes, per, nodeGroup, nodes: nodes.join(",") };
}

async function write(folder, config, placement) {
  const file = path.join(folder.uri.fsPath, ".vscode", "launch.json");
  const edited = vscode.workspace.textDocuments.find((each) => each.fileName === file && each.isDirty);
  if (edited && !(await edited.save())) throw new Error("Save launch.json first.");
  const flags = PLACEMENT.filter((key) => placement[key]).map((key) => `--${key}=${placement[key]}`);
  const name = config.name ? [`--name=${config.name}`] : [];
  const unset = PLACEMENT.filter((key) => !placement[key]);
  await hpc.run(folder, "debug", "init", ...name, ...flags, `--unset=${unset}`);
}

/** Dismissing any question changes nothing. */
async function selectNodes(type) {
  try {
    const { folder, config } = await askConfiguration(type);
    const placement = await askPlacement(folder, config);
    await write(folder, config, placement);
    const where = placement.nodes || placement.nodeGroup || placement.scheduler || "this machine";
    vscode.window.showInformationMessage(`Saved in launch.json: ${count(placement.processes, "rank")} on ${where}.`);
  } catch (error) {
    if (!(error instanceof Dismissed)) throw error;
  }
}

module.exports = { selectNodes };
