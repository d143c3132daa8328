// A tile for each node, with a band for each metric. The server holds the selection.
// The scale is viridis, whose order shows in lightness alone.
const SCALE = [[68, 1, 84], [65, 68, 135], [42, 120, 142], [34, 168, 132], [122, 209, 81], [253, 231, 37]];

function colour(share) {
  if (share === null) return "var(--sunken)";
  const place = share * (SCALE.length - 1);
  const below = Math.min(Math.floor(place), SCALE.length - 2);
  const mix = (low, n) => Math.round(low + (SCALE[below + 1][n] - low) * (place - below));
  return `rgb(${SCALE[below].map(mix)})`;
}

export default {
  props: { names: Array, marks: Array, bands: Array, selected: Array, size: String },
  emits: ["pick", "open"],
  data: () => ({ active: 0, gradient: `linear-gradient(90deg, ${SCALE.map((c) => `rgb(${c})`)})` }),
  template: `
    <div class="stack">
      <div class="legend" aria-label="Legend">
        <div v-for="(band, n) in bands" class="scale">
          <span class="strong">
            <span v-if="bands.length > 1" class="which"><i v-for="m in bands.length" :class="{on: m === n + 1}"></i></span>
            {{ band.title }}
          </span>
          <i :style="{background: gradient}"></i>
          <span>{{ band.low }}</span><span>{{ band.high }}</span>
        </div>
        <span class="key"><i class="tile unreachable"></i>Unreachable</span>
        <span class="key"><i class="tile offline"></i>Not online</span>
      </div>
      <div ref="map" class="heat-map" :class="size" role="listbox" aria-multiselectable="true"
        aria-label="Heat map" tabindex="0" :aria-activedescendant="'tile-' + active" @keydown="onKey"
        @mousedown="$event.shiftKey && $event.preventDefault()" @click="onClick" @contextmenu="onMenu"
        @dblclick="at($event) >= 0 && $emit('open', names[at($event)])">
        <div v-for="(tile, n) in tiles" :key="tile.name" :id="'tile-' + n" :data-n="n" role="option"
          v-memo="[tile.title, tile.fill, chosen.has(tile.name), n === active, n, size]"
          class="tile" :class="[marks[n], {active: n === active}]" :aria-selected="chosen.has(tile.name)"
          :title="tile.title" :aria-label="tile.title" :style="size === 'small' && {background: tile.fill}">
          <template v-if="size !== 'small'">
            <b>{{ tile.name }}</b>
            <span v-if="size === 'medium'" :style="{background: tile.fill}"></span>
            <span v-else v-for="band in bands" :style="shade(band.shares[n])">{{ band.texts[n] }}</span>
          </template>
        </div>
      </div>
    </div>`,
  computed: {
    chosen() {
      return new Set(this.selected);
    },
    tiles() {
      const [bands, marks] = [Vue.toRaw(this.bands), Vue.toRaw(this.marks)];
      return Vue.toRaw(this.names).map((name, n) => {
        const values = bands.map((band) => `${band.title}: ${band.texts[n] || "no value"}`);
        const stops = bands.map((band, m) => `${colour(band.shares[n])} 0 ${(100 * (m + 1)) / bands.length}%`);
        const title = [marks[n] ? `${name} (${marks[n]})` : name, ...values].join("\n");
        return { name, title, fill: bands.length ? `linear-gradient(${stops})` : colour(null) };
      });
    },
  },
  methods: {
    shade(share) {
      return { background: colour(share), color: share > 0.5 ? "#000" : "#fff" };
    },
    at(event) {
      return Number(event.target.closest("[data-n]")?.dataset.n ?? -1);
    },
    pick(n, how) {
      this.active = n;
      this.$emit("pick", { key: this.names[n], how });
    },
    onClick(event) {
      const how = event.shiftKey ? "range" : event.ctrlKey || event.metaKey ? "toggle" : "only";
      if (this.at(event) >= 0) this.pick(this.at(event), how);
    },
    onMenu(event) {
      if (this.at(event) >= 0) this.pick(this.at(event), "menu");
    },
    onKey(event) {
      const across = getComputedStyle(this.$refs.map).gridTemplateColumns.split(" ").length;
      const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
      if (step) {
        const next = Math.max(0, Math.min(this.names.length - 1, this.active + step));
        event.shiftKey ? this.pick(next, "range") : (this.active = next);
        this.$refs.map.children[next]?.scrollIntoView({ block: "nearest" });
      } else if (event.key === " ") this.pick(this.active, "toggle");
      else if (event.key === "Enter") this.$emit("open", this.names[this.active]);
      else if (event.key === "a" && (event.ctrlKey || event.metaKey)) this.$emit("pick", { how: "all" });
      else return;
      event.preventDefault();
    },
  },
};
