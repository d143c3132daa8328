// One page of rows. The server sorts, pages and holds the selection; cells are only ever text.
export default {
  props: { label: String, columns: Array, rows: Array, selected: Array, all: Boolean, sorting: Object },
  emits: ["pick", "sort", "press"],
  template: `
    <div class="table" :class="{selectable: selected}">
      <table :aria-label="label">
        <thead><tr>
          <th v-if="selected" class="tick">
            <input type="checkbox" aria-label="Select all" :checked="all"
              :indeterminate="!all && selected.length > 0" @click.prevent="$emit('pick', {how: 'all'})">
          </th>
          <th v-for="(column, n) in columns" scope="col" :class="column.style" :aria-sort="order(n)">
            <button v-if="column.sorts" type="button" @click="$emit('sort', n)">{{ column.label }}</button>
            <template v-else>{{ column.label }}</template>
          </th>
        </tr></thead>
        <tbody>
          <tr v-for="row in rows" :key="row.key" :class="{selected: isSelected(row)}"
            @mousedown="$event.shiftKey && $event.preventDefault()" @click="onClick(row, $event)"
            @contextmenu="$emit('pick', {key: row.key, how: 'menu'})">
            <td v-if="selected" class="tick">
              <input type="checkbox" :aria-label="'Select ' + row.key" :checked="isSelected(row)"
                @click.prevent>
            </td>
            <td v-for="(cell, n) in row.cells" :class="columns[n].style" :title="cell.title">
              <a v-if="cell.href" :href="cell.href">{{ cell.text }}</a>
              <span v-else-if="cell.tone" class="badge" :class="cell.tone">{{ cell.text }}</span>
              <span v-else-if="cell.bar" class="meter">
                <span class="bar" role="img" :aria-label="cell.title">
                  <i v-for="(share, tone) in cell.bar" :class="tone" :style="{width: share + '%'}"></i>
                </span>{{ cell.text }}
              </span>
              <button v-else-if="cell.button" type="button" class="link"
                @click="press(row, cell.button, $event)">{{ cell.text }}</button>
              <template v-else-if="cell.buttons">
                <button v-for="name in cell.buttons" type="button" class="link"
                  @click="press(row, name, $event)">{{ name }}</button>
              </template>
              <template v-else>{{ cell.text }}</template>
              <div v-if="cell.below" class="below">{{ cell.below }}</div>
            </td>
          </tr>
        </tbody>
      </table>
    </div>`,
  methods: {
    isSelected(row) {
      return this.selected?.includes(row.key);
    },
    order(n) {
      if (this.sorting?.column === n) return this.sorting.descending ? "descending" : "ascending";
    },
    press(row, name, event) {
      // By the second click of a double one, another row may have slid under the pointer.
      if (event.detail < 2) this.$emit("press", { key: row.key, name });
    },
    onClick(row, event) {
      if (!this.selected || event.target.closest("a, button")) return;
      const toggles = event.ctrlKey || event.metaKey || event.target.closest(".tick");
      this.$emit("pick", { key: row.key, how: event.shiftKey ? "range" : toggles ? "toggle" : "only" });
    },
  },
};
