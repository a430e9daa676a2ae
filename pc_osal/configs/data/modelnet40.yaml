name: modelnet40
