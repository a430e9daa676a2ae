name: modelnet10
